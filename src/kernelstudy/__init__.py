"""Turns "my kernel is faster" into a claim that a stranger can check."""
