"""Check and time the variants of a problem, in supervised processes.

`steps.Engine` is the entry point. It needs a few plain folders, and knows nothing of runs or of
Snakemake.
"""
