"""Start Snakemake, and answer what its Snakefile and its jobs ask."""
