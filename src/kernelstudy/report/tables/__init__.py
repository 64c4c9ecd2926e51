"""The sections of a report, as sentences and tables that any format can render."""
