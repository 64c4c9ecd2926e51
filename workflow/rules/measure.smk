# A timed job takes every core, so that Snakemake starts nothing beside it, and on Slurm its node.
rule pilot:
    """Check every variant in one shard, and fix the number of calls in a sample."""
    input:
        lambda wildcards: kernelstudy.before(JOB, "pilot", wildcards.shard),
    output:
        touch(JOB.receipt("pilot/{shard}/0")),
    log:
        JOB.rule_log("pilot/{shard}/0"),
    threads: ALL_CORES
    resources:
        slurm_extra="--exclusive",
    params:
        stage=STAGE,
    shell:
        "{params.stage} {log:q} pilot {wildcards.shard}"


rule measure:
    """Time the reported rounds of one shard, from one look to the next."""
    input:
        lambda wildcards: kernelstudy.before(JOB, "reported", wildcards.shard, wildcards.round),
    output:
        touch(JOB.receipt("reported/{shard}/{round}")),
    log:
        JOB.rule_log("reported/{shard}/{round}"),
    threads: ALL_CORES
    resources:
        slurm_extra="--exclusive",
    params:
        stage=STAGE,
    shell:
        "{params.stage} {log:q} measure {wildcards.shard} {wildcards.round}"
