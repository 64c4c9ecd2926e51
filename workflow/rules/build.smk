rule build:
    input:
        rules.freeze.output,
    output:
        touch(JOB.receipt("build/{variant}/{slice}")),
    params:
        stage=STAGE,
    shell:
        "{params.stage} build {wildcards.variant:q} {wildcards.slice}"
