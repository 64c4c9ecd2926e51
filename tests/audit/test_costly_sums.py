"""The audit computes a shipped operator's exact values again, or says where it did not."""

import pytest
from studykit import kernelstudy, runs, write_study

from kernelstudy.audit import outputs
from kernelstudy.audit.auditing import audit_run
from kernelstudy.oracle.exact import Oracle

pytest.importorskip("torch")
STUDY = """
name: head
ops: [linear_cross_entropy]
shapes: [4x8x16, 8x8x16]
boundaries: [e2e]
variants:
  a: {baseline: torch}
  b: {baseline: torch}
compare: [a/b]
protocol: {rounds: 1, blocks: 2}
"""


@pytest.mark.long
def test_only_a_case_whose_sums_cost_too_much_is_left_out_and_counted(tmp_path, monkeypatch):
    done = kernelstudy("run", write_study(tmp_path, STUDY), "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    (run,), computed, expect_at = runs(tmp_path), set(), Oracle.expect_at

    def watched(oracle, *place):
        computed.add(oracle.problem.rows)
        return expect_at(oracle, *place)

    monkeypatch.setattr(Oracle, "expect_at", watched)
    monkeypatch.setattr(outputs, "_MOST_SUMMED_FLOPS", 2 * 4 * 8 * 16)
    assert any("in 1 of 2 cases" in line for line in audit_run(run).audit.checked)
    assert computed == {4}
