"""An error that ends Snakemake or one of its stages names its cause, and no credential."""

import os

import pytest
from studykit import SMALL_STUDY, write_study
from trustkit import RMSNORM_PY

from kernelstudy.base.errors import InputError
from kernelstudy.cli.main import main
from kernelstudy.pipeline.job import WorkFolder
from kernelstudy.pipeline.snakemake import owners
from kernelstudy.pipeline.snakemake.snakefile import open_job
from kernelstudy.pipeline.snakemake.stage import run_stage

TOKEN = "hf_" + "a1" * 12


@pytest.fixture(autouse=True)
def owned(monkeypatch):
    monkeypatch.setattr(os, "environ", owners.claimed(os.environ))


def test_the_snakefile_hides_a_credential_in_a_mistyped_env(tmp_path, capsys):
    mistyped = f"  c: {{python: k.py:f, env: {{HF_TOKEN={TOKEN}}}}}\ncompare:"
    study = write_study(tmp_path, SMALL_STUDY.replace("compare:", mistyped))
    with pytest.raises(SystemExit) as ended:
        open_job({"study": study, "out": tmp_path})
    said = capsys.readouterr().err
    assert ended.value.code == 2 and "HF_TOKEN" in said and TOKEN not in said


def test_a_failed_stage_writes_no_credential(tmp_path, capsys):
    def fail():
        raise InputError(f"refused {TOKEN}")

    job = WorkFolder(tmp_path / "work", stage_log=tmp_path / "log")
    owners.take_over(job, print)
    assert run_stage(job, "build", fail) == 2
    for text in (capsys.readouterr().err, job.stage_log.read_text(), job.error_file.read_text()):
        assert "refused" in text and TOKEN not in text


def test_a_file_that_a_variant_writes_beside_itself_is_named(tmp_path, capfd):
    code = f"open(__file__ + '.cache', 'w').close()\n{RMSNORM_PY}"
    text = SMALL_STUDY.replace("cpp: kernel.cpp:rmsnorm", "python: k.py:rmsnorm, arrays: numpy")
    assert main(["run", str(write_study(tmp_path, text, k_py=code)), "--out", str(tmp_path)]) == 1
    assert "k.py.cache" in capfd.readouterr().err


def test_a_cache_that_goes_where_numbas_does_stops_no_run(tmp_path):
    caches = """
import os, pathlib
folder = pathlib.Path(os.environ.get("NUMBA_CACHE_DIR") or pathlib.Path(__file__).parent)
folder.mkdir(parents=True, exist_ok=True)
(folder / f"{os.getpid()}.nbi").touch()
assert len(list(folder.glob("*.nbi"))) == 1, "another process has used this cache"
"""
    text = SMALL_STUDY.replace("cpp: kernel.cpp:rmsnorm", "python: k.py:rmsnorm, arrays: numpy")
    study = write_study(tmp_path, text, k_py=caches + RMSNORM_PY)
    assert main(["run", str(study), "--out", str(tmp_path)]) == 0
