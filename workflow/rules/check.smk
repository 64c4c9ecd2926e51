rule check_shard:
    """Check every variant's output in one shard of the cases, and time nothing."""
    input:
        kernelstudy.builds(JOB),
    output:
        touch(JOB.receipt("check/{shard}")),
    log:
        JOB.rule_log("check/{shard}"),
    threads: ALL_CORES
    params:
        stage=STAGE,
    shell:
        "{params.stage} {log:q} check_shard {wildcards.shard}"


rule check:
    """Show what the checks found, and fail if a variant did."""
    input:
        expand(rules.check_shard.output, shard=SHARDS),
    log:
        JOB.rule_log("check"),
    localrule: True
    params:
        stage=STAGE,
    shell:
        "{params.stage} {log:q} check"
