"""The result that `bench` returns, and how it is saved as a run."""
