"""*Freezing*: find every file that a study needs, and take the copy that its run is built from."""
