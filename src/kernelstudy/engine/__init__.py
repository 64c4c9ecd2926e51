"""Check and time the variants of a problem.

`steps.Engine` is the entry point. It needs a few plain folders, and knows nothing of runs or of
Snakemake.

The table at the top of docs/method.md defines the words used here, such as pilot, round, block,
visit, sample and twin.
"""
