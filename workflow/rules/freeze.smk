rule freeze:
    output:
        touch(JOB.receipt("freeze")),
    localrule: True
    params:
        stage=STAGE,
    shell:
        "{params.stage} freeze"
