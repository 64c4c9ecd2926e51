"""Check and time the variants of a problem, in supervised processes."""
