rule audit:
    input:
        rules.summarize.output,
    output:
        touch(JOB.receipt("audit")),
    localrule: True
    params:
        stage=STAGE,
    shell:
        "{params.stage} audit"
