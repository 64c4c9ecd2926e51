"""Read a study file into a `Study`. Every error names its line."""
