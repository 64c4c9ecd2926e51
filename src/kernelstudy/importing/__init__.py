"""Runs made from samples that were timed elsewhere."""
