rule check_shard:
    input:
        BUILDS,
    output:
        touch(JOB.receipt("check/{shard}")),
    threads: workflow.cores
    shell:
        "{STAGE} check {wildcards.shard}"


rule check:
    input:
        expand(rules.check_shard.output, shard=SHARDS),
    localrule: True
    shell:
        "{STAGE} show_check"
