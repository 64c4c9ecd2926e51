"""Reads runs of format 1, which release 03c4019 wrote.

Such a run does not store a case's tensors and hard classes, which elements were kept, or their
bounds: that release had those in its code. This package is a frozen copy of that code. Its results
must never change, so it shares nothing with today's operators.
"""
