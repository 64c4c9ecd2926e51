"""Run a study under Snakemake: prepare its folders, start Snakemake, and carry out each rule."""
