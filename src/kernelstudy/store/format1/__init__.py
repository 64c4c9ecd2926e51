"""The reader of format 1, whose runs did not describe themselves.

It supplies what release 03c4019 took from its own code: each case's problem and hard classes,
which elements were kept, and their bounds. So nothing in this package may ever change, and it
shares nothing with today's operators.
"""
