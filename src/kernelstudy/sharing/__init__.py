"""Publishing, bundling, reproducing and comparing runs."""
