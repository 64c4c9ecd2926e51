"""Shared helpers for torch and Triton. Importing these modules imports neither library."""
