include: "workflow/Snakefile"


# Snakemake takes no default target from an included file.
rule all:
    """Run the study that `--config study=NAME` names, and show its results."""
    default_target: True
    input:
        rules.study.output,
