"""Freezing, hashing, the run folder and its schemas."""
