"""What the Snakemake rules call, and what starts Snakemake."""
