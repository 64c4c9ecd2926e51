rule report:
    input:
        rules.audit.output,
    output:
        touch(JOB.receipt("report")),
    localrule: True
    params:
        stage=STAGE,
    shell:
        "{params.stage} report"
