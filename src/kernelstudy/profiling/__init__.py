"""`capture`: profile one step of a model, and write a study of its slowest operators."""
