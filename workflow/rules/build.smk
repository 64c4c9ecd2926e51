rule build:
    """Compile or import one variant, for a slice of the cases."""
    input:
        rules.freeze.output,
    output:
        touch(JOB.receipt("build/{variant}/{slice}")),
    log:
        JOB.rule_log("build/{variant}/{slice}"),
    threads: lambda w: kernelstudy.build_threads(JOB, w.variant, w.slice, ALL_CORES)
    params:
        stage=STAGE,
    shell:
        "{params.stage} {log:q} build {wildcards.variant:q} {wildcards.slice}"
