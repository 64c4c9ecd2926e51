import dataclasses

import pytest
from studykit import runs, summary_rows

import kernelstudy
from kernelstudy.cli.main import main


@pytest.fixture
def run(tmp_path):
    rows = "".join(f"c,{r},new,{2 + r}\nc,{r},old,{20 + r}\n" for r in range(6))
    file = tmp_path / "times.csv"
    file.write_text(f"case,round,variant,time_us\n{rows}")
    assert main(["import", str(file), "--compare", "new/old", "--out", str(tmp_path)]) == 0
    return runs(tmp_path)[0]


def test_a_loaded_run_has_the_rows_of_its_report_and_its_samples(run, tmp_path):
    results = kernelstudy.load_run(str(run))
    (row,), (reported,) = map(dataclasses.asdict, results.summary), summary_rows(tmp_path)
    assert row.keys() <= reported.keys()
    for key in ("numerator_us", "ratio", "ci_low", "ci_high", "wins", "rounds", "verdict"):
        assert str(row[key]) == reported[key]
    assert results.samples()[3] == kernelstudy.Sample("c", "old", 1, 0, None, 0, None, 21.0)


def test_damaged_evidence_does_not_load(run):
    (run / "samples.csv").write_text("")
    with pytest.raises(kernelstudy.EvidenceError, match=r"samples\.csv"):
        kernelstudy.load_run(run)


def test_a_mistake_raises_a_typed_error(tmp_path):
    with pytest.raises(kernelstudy.InputError, match="ragged-rmsnorm"):
        kernelstudy.run_study("raged-rmsnorm", tmp_path)


def test_every_public_name_exists():
    assert all(hasattr(kernelstudy, name) for name in kernelstudy.__all__)
