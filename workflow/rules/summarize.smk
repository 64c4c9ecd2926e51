rule summarize:
    """Derive the samples and statistics, and seal the run."""
    input:
        expand(rules.measure.output, shard=SHARDS, round=JOB.study.protocol.rounds - 1),
    output:
        touch(JOB.receipt("summarize")),
    log:
        JOB.rule_log("summarize"),
    localrule: True
    params:
        stage=STAGE,
    shell:
        "{params.stage} {log:q} summarize"
