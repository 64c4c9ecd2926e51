"""Read runs of format 1, which release 03c4019 wrote.

Such a run does not store a case's tensor shapes and edge cases, which output elements were kept, or
their error bounds: that release computed them. This package is a copy of the code that did so. Its
results must never change, so it shares no code with the current operators.
"""
