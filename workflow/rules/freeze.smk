rule freeze:
    """Put the run's folder in place, with the frozen study and sources."""
    output:
        touch(JOB.receipt("freeze")),
    log:
        JOB.rule_log("freeze"),
    localrule: True
    params:
        stage=STAGE,
    shell:
        "{params.stage} {log:q} freeze"
