# Only a study with a sweep has these jobs. They are timed, as those of measure.smk are.
rule screening:
    input:
        lambda wildcards: kernelstudy.before(JOB, "screening", wildcards.shard),
    output:
        touch(JOB.receipt("screening/{shard}/0")),
    threads: workflow.cores
    resources:
        slurm_extra="--exclusive",
    params:
        stage=STAGE,
    shell:
        "{params.stage} screening {wildcards.shard}"


rule selection:
    input:
        lambda wildcards: kernelstudy.before(JOB, "selection", wildcards.shard, wildcards.round),
    output:
        touch(JOB.receipt("selection/{shard}/{round}")),
    threads: workflow.cores
    resources:
        slurm_extra="--exclusive",
    params:
        stage=STAGE,
    shell:
        "{params.stage} selection {wildcards.shard} {wildcards.round}"
