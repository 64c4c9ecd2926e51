# A timed job takes every core, so that Snakemake starts nothing beside it, and on Slurm its node.
rule pilot:
    input:
        BUILDS,
    output:
        touch(JOB.receipt("pilot/{shard}")),
    threads: workflow.cores
    resources:
        slurm_extra="--exclusive",
    params:
        stage=STAGE,
    shell:
        "{params.stage} pilot {wildcards.shard}"


rule measure:
    input:
        lambda wildcards: kernelstudy.before_round(JOB, wildcards.shard, wildcards.round),
    output:
        touch(JOB.receipt("round/{shard}/{round}")),
    threads: workflow.cores
    resources:
        slurm_extra="--exclusive",
    params:
        stage=STAGE,
    shell:
        "{params.stage} round {wildcards.shard} {wildcards.round}"
