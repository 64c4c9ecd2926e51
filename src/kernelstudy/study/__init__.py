"""Read and validate a study; expand it into cases."""
