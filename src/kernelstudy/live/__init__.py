"""`bench`: check and time Python callables in the caller's own process."""
