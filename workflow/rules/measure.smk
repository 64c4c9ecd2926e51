# A timed job takes every core, so that Snakemake starts nothing beside it.
rule pilot:
    input:
        BUILDS,
    output:
        touch(JOB.receipt("pilot/{shard}")),
    threads: workflow.cores
    shell:
        "{STAGE} pilot {wildcards.shard}"


rule measure:
    input:
        lambda wildcards: kernelstudy.before_round(JOB, wildcards.shard, wildcards.round),
    output:
        touch(JOB.receipt("round/{shard}/{round}")),
    threads: workflow.cores
    shell:
        "{STAGE} round {wildcards.shard} {wildcards.round}"
