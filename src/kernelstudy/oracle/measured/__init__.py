"""The exact outputs of any function, and error bounds that are measured from it.

The function runs in float64, and again with its values nudged: multiplied by random factors near
one, which stand in for roundings. A right kernel may be off by about as much as the nudges move an
output. docs/oracle.md has the method and its formulas.
"""
