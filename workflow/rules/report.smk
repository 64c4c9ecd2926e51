rule report:
    input:
        rules.audit.output,
    output:
        touch(JOB.receipt("report")),
    localrule: True
    shell:
        "{STAGE} report"
