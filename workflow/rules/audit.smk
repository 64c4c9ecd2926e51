rule audit:
    input:
        rules.summarize.output,
    output:
        touch(JOB.receipt("audit")),
    localrule: True
    shell:
        "{STAGE} audit"
