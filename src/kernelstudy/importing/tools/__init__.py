"""The JSON of other benchmarking tools, each of which has a module that reads it."""
