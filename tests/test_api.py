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
    assert {name.removesuffix("_") for name in row} <= reported.keys()  # `pass` is a keyword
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


STUDY = {
    "name": "as-dict",
    "question": "Is «this» faster?",
    "ops": ["rmsnorm"],
    "shapes": [(3, 63)],
    "variants": {
        name: {"python": "kernel.py:rmsnorm", "arrays": "numpy", "params": {"eps": 1e-5}}
        for name in ("on", "off")
    },
    "compare": ["on/off"],
    "protocol": {"rounds": 1, "blocks": 1, "sample_ms": 0.05},
}


@pytest.mark.long
def test_a_study_may_be_a_dict_whose_paths_start_here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kernel.py").write_text(
        "def rmsnorm(x, w, eps):\n    return x / ((x * x).mean(-1, keepdims=True) + eps) ** 0.5 * w"
    )
    results = kernelstudy.run_study(STUDY)
    (row,) = results.summary
    assert (row.shape, row.numerator, results.failures) == ((3, 63), "on", ())
    assert row.ratio > 0
    assert 0 < results.summary[0].numerator_error < 1e-6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ops": ["rmsnrom"]}, "^the study: unknown .*Did you mean 'rmsnorm'"),
        ({"variants": {"a": {"python": print}}}, "^the study: .* or use bench"),
    ],
)
def test_a_mistake_in_a_dict_is_named_without_a_line(change, message):
    with pytest.raises(kernelstudy.InputError, match=message):
        kernelstudy.run_study(STUDY | change)
