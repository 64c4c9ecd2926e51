"""The run folder: its layout, reading it, and finishing it with the hashes of its files."""
