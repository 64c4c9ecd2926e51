"""Check and time the variants of a problem, in supervised processes.

`running` is the way in. It needs a few plain folders, and knows nothing of runs or of Snakemake.
"""
