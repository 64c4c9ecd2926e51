"""The sections of a report, each as sentences and tables in no format."""
