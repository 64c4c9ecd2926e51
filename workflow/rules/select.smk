# Only a study with a sweep has these jobs. They are timed, as those of measure.smk are.
rule screening:
    """Check and time every setting of each sweep once."""
    input:
        lambda wildcards: kernelstudy.before(JOB, "screening", wildcards.shard),
    output:
        touch(JOB.receipt("screening/{shard}/0")),
    log:
        JOB.rule_log("screening/{shard}/0"),
    threads: ALL_CORES
    resources:
        slurm_extra="--exclusive",
    params:
        stage=STAGE,
    shell:
        "{params.stage} {log:q} screening {wildcards.shard}"


rule selection:
    """Time the rounds that choose each sweep's winner."""
    input:
        lambda wildcards: kernelstudy.before(JOB, "selection", wildcards.shard, wildcards.round),
    output:
        touch(JOB.receipt("selection/{shard}/{round}")),
    log:
        JOB.rule_log("selection/{shard}/{round}"),
    threads: ALL_CORES
    resources:
        slurm_extra="--exclusive",
    params:
        stage=STAGE,
    shell:
        "{params.stage} {log:q} selection {wildcards.shard} {wildcards.round}"
