"""A run describes itself, so what a later release changes fails no intact run of either format."""

import shutil
import tarfile
from dataclasses import dataclass, replace

import pytest
from studykit import ROOT
from trustkit import needs_compiler, read_document, real_run, rehash, write_document

from kernelstudy.audit.auditing import audit_run
from kernelstudy.base.errors import EvidenceError
from kernelstudy.engine.checks import evidence
from kernelstudy.method import summary
from kernelstudy.model.provenance import digest_of, run_name
from kernelstudy.problems import OPERATORS
from kernelstudy.problems.shipped import hard
from kernelstudy.problems.shipped.bounds import derived
from kernelstudy.report.formats import page

pytestmark = needs_compiler
PILOT = "raw/pilot-s000-r000.json.gz"


@pytest.fixture(params=[1, 2], ids=["format1", "format2"])
def earlier(request, tmp_path, tmp_path_factory):
    """A run of rmsnorm, and its report."""
    if request.param == 1:
        with tarfile.open(ROOT / "tests/released/format1.tar.xz") as archive:
            archive.extractall(tmp_path, filter="data")
        return [next(tmp_path.glob(f"{top}/shipped/*")) for top in ("provenance", "reports")]
    run = real_run(tmp_path_factory.getbasetemp())
    return run, run.parents[2] / "reports" / run.parent.name / run.name


@pytest.fixture
def passes(earlier, command):
    def audit():
        run, report = earlier
        status, printed = command("audit", run, "--report", report, "--require", "full")
        assert status == 0, printed
        return printed

    return audit


def change_rmsnorm(monkeypatch, **changes):
    monkeypatch.setitem(OPERATORS, "rmsnorm", replace(OPERATORS["rmsnorm"], **changes))


def test_one_more_hard_class(monkeypatch, passes):
    change_rmsnorm(monkeypatch, hard=(*OPERATORS["rmsnorm"].hard, hard.filled("sevens", 7)))
    assert "sevens" in OPERATORS["rmsnorm"].problem((1, 1), "float32").hard
    passes()


def test_a_bound_that_no_kernel_could_meet(monkeypatch, passes):
    reference = OPERATORS["rmsnorm"].reference
    tighter = derived(lambda rows: [(e, b * 1e-6) for e, b in reference.bounded(rows)])
    change_rmsnorm(monkeypatch, reference=tighter)
    passes()


def test_other_sizes_of_excerpt(monkeypatch, passes):
    for name in ("_EDGE_ELEMENTS", "_INPUT_ELEMENTS", "_RESULT_ELEMENTS"):
        monkeypatch.setattr(evidence, name, 7)
    passes()


def test_one_more_field_in_the_summary(monkeypatch, passes, earlier):
    @dataclass(frozen=True)
    class Later(summary.CaseSummary):
        energy_j: float = 1.5

    monkeypatch.setattr(summary, "CaseSummary", Later)
    assert audit_run(earlier[0]).summary.cases[0].energy_j == 1.5
    passes()


def test_a_restyled_page(monkeypatch, passes):
    original = page.page
    monkeypatch.setattr(
        page, "page", lambda *a, **k: original(*a, **k).replace("<style>", "<style>/**/")
    )
    assert "`kernelstudy report`" in passes()  # the remedy, which only an outdated report gets


@pytest.fixture
def run(tmp_path, tmp_path_factory):
    return shutil.copytree(real_run(tmp_path_factory.getbasetemp()), tmp_path / "run")


@pytest.mark.parametrize("rule", [{"verdict": 99}, {"of_a_later_release": 1}])
def test_a_rule_from_a_later_release_is_named_and_not_guessed_at(run, rule):
    provenance = read_document(run / "provenance.json")
    provenance["identity"]["plan"]["rules"] |= rule
    provenance["run"] = run_name(provenance["identity"], 1)
    provenance["digest"] = digest_of(provenance)
    write_document(run / "provenance.json", provenance)
    with pytest.raises(EvidenceError, match=rf"its {next(iter(rule))} rule .* upgrade"):
        audit_run(run)


def test_limits_that_were_moved_to_fit_a_wrong_output_are_found(run):
    record = read_document(run / PILOT)
    case = record["cases"][0]
    wrong = next(outcome for outcome in case["outcomes"] if outcome["variant"] == "wrong")
    for stretch, excerpt in zip(case["limits"]["stretches"], wrong["kept"], strict=True):
        stretch["low"] = stretch["high"] = excerpt["data"]
    write_document(run / PILOT, record)
    rehash(run)
    with pytest.raises(EvidenceError, match="limits exclude"):
        audit_run(run)
