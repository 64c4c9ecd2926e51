"""Operators that users define in files of their own."""
