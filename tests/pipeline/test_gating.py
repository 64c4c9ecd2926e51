from contextlib import ExitStack

import pytest
from studykit import SMALL_STUDY, git, write_study

from kernelstudy.base.errors import EvidenceError, MissingError
from kernelstudy.method.ratios import timing_of
from kernelstudy.method.summary import Observed, Summary, summarize_case
from kernelstudy.pipeline.gating import hold_gate
from kernelstudy.pipeline.prepare import prepare
from kernelstudy.pipeline.rules import freeze
from kernelstudy.study.freezing.snapshot import take_snapshot

WITH_COPY = SMALL_STUDY.replace("compare: [a/b]", "  c: {baseline: copy}\ncompare: [a/b, a/c]")


@pytest.fixture
def job(tmp_path):
    with ExitStack() as held:
        job = prepare(take_snapshot(write_study(tmp_path, WITH_COPY)), tmp_path, held).job
    freeze.run(job)
    return job


def summary(job, ratio, **others):
    timings = {name: timing_of([us], 1) for name, us in {"a": ratio, "b": 1, "c": 0.1}.items()}
    timed = {name: one for name, one in timings.items() if name not in others.get("skipped", ())}
    observed = Observed([timed] * 12, **others)
    return Summary(1, "run", (summarize_case(job.study, job.study.cases[0].id, observed),))


def test_a_slowdown_fails_and_is_appended_to_the_summary(job, tmp_path):
    page = tmp_path / "page.md"
    page.write_text("earlier\n")
    with pytest.raises(EvidenceError, match="slower in 1 of 1"):
        hold_gate(job, summary(job, 1.25), set(), page)
    assert page.read_text() == "earlier\n" + (job.report / "gate.md").read_text()
    assert "| `a/b` | 1.250 |" in page.read_text()


def test_the_summary_says_what_the_checks_left_out(job):
    hold_gate(job, summary(job, 1.0), set(), None, ["The bound allows a stated tolerance."])
    assert "> The bound allows a stated tolerance." in (job.report / "gate.md").read_text()


def test_being_slower_than_a_copy_passes(job):
    hold_gate(job, summary(job, 1.0), set(), None)
    assert "passes" in (job.report / "gate.md").read_text()


def test_a_wrong_variant_fails_however_fast(job):
    with pytest.raises(EvidenceError, match="failed: a"):
        hold_gate(job, summary(job, 0.5, failed={"a": "wrong"}), {"a"}, None)
    assert "fails" in (job.report / "gate.md").read_text()


def two_cases(job, **second):
    """A case that passes, and another of which `second` says what was observed."""
    cases = (*summary(job, 1.0).cases, *summary(job, 0.5, **second).cases)
    return Summary(1, "run", cases)


@pytest.mark.parametrize(
    "second",
    [{"skipped": {"a": "why"}}, {"skipped": {"a": "why", "b": "too"}}, {"cannot_tell": ["why"]}],
)
def test_a_case_in_which_the_new_side_was_not_judged_fails(job, second):
    with pytest.raises(EvidenceError):
        hold_gate(job, two_cases(job, **second), set(), None)
    assert "why" in (job.report / "gate.md").read_text()


@pytest.mark.parametrize("skipped", ["b", "c"])
def test_a_case_that_only_the_old_side_or_a_baseline_skips_passes(job, skipped):
    hold_gate(job, two_cases(job, skipped={skipped: "why"}), set(), None)
    assert "passes" in (job.report / "gate.md").read_text()


def test_a_gate_with_nothing_to_judge_does_not_pass(job):
    with pytest.raises(MissingError, match="skipped"):
        hold_gate(job, summary(job, 1.0, skipped={"b": "not installed"}), set(), None)


@pytest.mark.parametrize("edited", [False, True])
def test_the_gate_says_when_a_revision_has_the_working_trees_sources(tmp_path, edited):
    text = WITH_COPY.replace("rmsnorm}\n  c", "rmsnorm, rev: main}\n  c")
    study = write_study(tmp_path, text)
    for words in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "first"]):
        git(tmp_path, *words)
    if edited:
        (tmp_path / "kernel.cpp").write_text("// new")
    with ExitStack() as held:
        job = prepare(take_snapshot(study), tmp_path, held).job
    freeze.run(job)
    hold_gate(job, summary(job, 1.0), set(), None)
    assert ("same sources" in (job.report / "gate.md").read_text()) != edited
