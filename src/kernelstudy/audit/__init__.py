"""Checks of a run folder. They trust no stored conclusion, and run nothing from the folder."""
