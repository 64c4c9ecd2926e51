"""The exact outputs of any function, and error bounds that are measured from it.

The function is evaluated in float64, and again with its values moved as roundings would move them.
How far an output follows is how far an honest kernel may be from it.
"""
