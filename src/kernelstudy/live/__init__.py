"""`bench`: live callables and tensors, through the engine, in the caller's own process."""
