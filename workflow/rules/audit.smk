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
