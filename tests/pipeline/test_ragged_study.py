"""A study of ragged rows, from its file to its audit."""

import pytest
from studykit import kernelstudy, runs, write_study
from trustkit import needs_compiler

from kernelstudy.audit.auditing import audit_run
from kernelstudy.base.errors import InputError
from kernelstudy.study.freezing.snapshot import take_snapshot

STUDY = """\
name: ragged
ops: [ragged_rmsnorm]
shapes: [2100x300]
scalars: {lengths: lognormal, eps: 0.01}
variants:
  ours: {kernel: cpu}
  torch: {baseline: torch}
compare: [ours/torch]
protocol: {rounds: 1, blocks: 2}
"""


@needs_compiler
def test_a_run_keeps_its_lengths_and_times_torchs_fastest_form(tmp_path):
    pytest.importorskip("torch")
    done = kernelstudy("run", write_study(tmp_path, STUDY), "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    audited = audit_run(runs(tmp_path)[0])
    (case,), (summary,) = audited.run.plan.cases, audited.summary.cases
    assert case.problem.choices == (("lengths", "lognormal"),) and case.problem.rows == 2
    assert summary.comparisons[0].ratio
    build = audited.run.provenance.builds[case.id]["torch"]
    assert set(build.forms_us) == {"library", "scatter", "nested"}
    assert build.forms_us[build.form] == min(build.forms_us.values())


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("lognormal", "lognormel", "'lognormal'"),
        ("2100x300", "9000000x32768", "int32"),
        ("ragged_rmsnorm", "rmsnorm", "lengths"),
    ],
)
def test_impossible_lengths_are_refused(tmp_path, old, new, named):
    with pytest.raises(InputError, match=named):
        take_snapshot(write_study(tmp_path, STUDY.replace(old, new)))
