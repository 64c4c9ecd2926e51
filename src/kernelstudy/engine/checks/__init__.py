"""Checks that a variant is correct and does not cheat. No time measured here enters a ratio."""
