rule check_shard:
    input:
        kernelstudy.builds(JOB),
    output:
        touch(JOB.receipt("check/{shard}")),
    threads: workflow.cores
    params:
        stage=STAGE,
    shell:
        "{params.stage} check_shard {wildcards.shard}"


rule check:
    input:
        expand(rules.check_shard.output, shard=SHARDS),
    localrule: True
    params:
        stage=STAGE,
    shell:
        "{params.stage} check"
