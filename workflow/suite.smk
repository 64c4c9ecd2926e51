# `kernelstudy judge PROBLEMS/ CANDIDATES/` starts this workflow, with a target for each problem.
from kernelstudy.judge.suite import job as kernelstudy

FOLDER, PLAN = kernelstudy.open_suite(config)


rule judge:
    """Check and time the candidates of one problem, with one warm Judge."""
    output:
        touch(FOLDER.receipt("judge/{problem}")),
    log:
        FOLDER.rule_log("judge/{problem}"),
    resources:
        **({} if PLAN.options.check else {"slurm_extra": "--exclusive"}),
    params:
        stage=kernelstudy.COMMAND,
    shell:
        "{params.stage} {log:q} {wildcards.problem}"
