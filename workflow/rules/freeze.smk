rule freeze:
    output:
        touch(JOB.receipt("freeze")),
    localrule: True
    shell:
        "{STAGE} freeze"
