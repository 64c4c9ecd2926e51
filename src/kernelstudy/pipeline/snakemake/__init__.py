"""Start Snakemake, and provide the functions that its Snakefile and its jobs call."""
