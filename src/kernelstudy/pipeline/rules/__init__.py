"""One module for each Snakemake rule, named after it."""
