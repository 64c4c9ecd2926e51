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
