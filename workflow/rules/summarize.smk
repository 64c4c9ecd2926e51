rule summarize:
    input:
        expand(rules.measure.output, shard=SHARDS, round=range(JOB.study.protocol.rounds)),
    output:
        touch(JOB.receipt("summarize")),
    localrule: True
    params:
        stage=STAGE,
    shell:
        "{params.stage} summarize"
