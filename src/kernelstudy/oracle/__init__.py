"""The inputs of a problem, its exact results and their bounds, whichever source it came from."""
