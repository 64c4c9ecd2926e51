"""The oracle: a problem's inputs, its exact results, and the error that each may have."""
