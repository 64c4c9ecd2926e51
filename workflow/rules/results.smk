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


rule audit:
    """Verify the run from its raw records, trusting none of its conclusions."""
    input:
        rules.summarize.output,
    output:
        touch(JOB.receipt("audit")),
    log:
        JOB.rule_log("audit"),
    localrule: True
    params:
        stage=STAGE,
    shell:
        "{params.stage} {log:q} audit"


rule report:
    """Write the tables, plots and pages of the audited run."""
    input:
        rules.audit.output,
    output:
        touch(JOB.receipt("report")),
    log:
        JOB.rule_log("report"),
    localrule: True
    params:
        stage=STAGE,
    shell:
        "{params.stage} {log:q} report"
