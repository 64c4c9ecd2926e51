# A timed job takes every core, so that Snakemake starts nothing beside it, and on Slurm its node.
rule pilot:
    input:
        lambda wildcards: kernelstudy.before(JOB, "pilot", wildcards.shard),
    output:
        touch(JOB.receipt("pilot/{shard}/0")),
    threads: workflow.cores
    resources:
        slurm_extra="--exclusive",
    params:
        stage=STAGE,
    shell:
        "{params.stage} pilot {wildcards.shard}"


rule measure:
    input:
        lambda wildcards: kernelstudy.before(JOB, "reported", wildcards.shard, wildcards.round),
    output:
        touch(JOB.receipt("reported/{shard}/{round}")),
    threads: workflow.cores
    resources:
        slurm_extra="--exclusive",
    params:
        stage=STAGE,
    shell:
        "{params.stage} measure {wildcards.shard} {wildcards.round}"
