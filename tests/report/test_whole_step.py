"""A study's `step_shares`, and the prediction for a model's step."""

from dataclasses import replace

import pytest
from studykit import write_study

from kernelstudy import EvidenceError, InputError
from kernelstudy.audit.plan import check_problems
from kernelstudy.method.summary import CaseSummary, Comparison, Summary
from kernelstudy.report.tables.whole_step import predictions
from kernelstudy.study.parsing.study_file import read_study

STUDY = """\
name: step
ops: [rmsnorm, softmax, swiglu]
shapes: [4x8, 4x16]
step_shares: {rmsnorm: 0.5, softmax: 0.2, swiglu: 0.1}
variants: {mine: {kernel: cpu}, eager: {baseline: torch}, copy: {baseline: copy}}
compare: [mine/eager, mine/copy]
"""


def test_each_ratio_to_torch_is_weighed_once_and_a_failure_gains_nothing(tmp_path):
    study = read_study(write_study(tmp_path, STUDY))
    figures = {"rmsnorm": (0.5, 0.4, 0.6), "softmax": (1.5, 1.4, 2.0), "swiglu": (None,) * 3}
    cases = tuple(
        CaseSummary(
            case.id,
            {},
            None,
            tuple(
                Comparison(*pair, "inconclusive", "", *figures[case.op]) for pair in study.compare
            ),
        )
        for case in study.cases
    )
    (found,) = predictions(study, Summary(2, "run", cases))
    assert (found.share, found.ratio, found.ci_low, found.ci_high) == pytest.approx(
        (0.7, 0.85, 0.78, 1.0)
    )


def test_the_audit_takes_a_plan_with_shares(tmp_path):
    study = read_study(write_study(tmp_path, STUDY))
    check_problems(study, ())
    with pytest.raises(EvidenceError):
        check_problems(replace(study, cases=(replace(study.cases[0], share=2.0),)), ())


@pytest.mark.parametrize("shares", ["rmsnorm: 0.9", "rmsnorm: -0.1", "layernorm: 0.1"])
def test_shares_that_no_step_can_have_are_refused(tmp_path, shares):
    with pytest.raises(InputError, match=r"study\.yaml:4"):
        read_study(write_study(tmp_path, STUDY.replace("rmsnorm: 0.5", shares)))
