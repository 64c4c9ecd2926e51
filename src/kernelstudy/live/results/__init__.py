"""What the caller gets: the result, and the run that it can be saved as."""
