# `kernelstudy judge PROBLEMS/ CANDIDATES/` starts this workflow, once it has written the plan.
from kernelstudy.judge.suite import job as kernelstudy

FOLDER, PLAN = kernelstudy.open_suite(config)


rule suite:
    """Judge every problem that has candidates without a verdict."""
    input:
        expand(FOLDER.receipt("judge/{problem}"), problem=PLAN.problems),
    localrule: True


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
