"""Install into a new environment with no extras, and use it outside the checkout."""

import os
import subprocess
import sys

import pytest
from studykit import ROOT, runs, summary_rows

pytestmark = pytest.mark.system


def call(*words, cwd=None, status=0):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(words, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    home = tmp_path_factory.mktemp("install")
    call(sys.executable, "-m", "venv", home / "venv")
    call(home / "venv/bin/pip", "wheel", "--no-deps", "--wheel-dir", home, ROOT)
    call(home / "venv/bin/pip", "install", *home.glob("*.whl"))
    return home / "venv/bin"


def test_the_wheel_runs_audits_reports_and_imports_without_extras(scripts, tmp_path):
    command = scripts / "kernelstudy"
    call(command, "run", "ragged-rmsnorm", "--rounds", "1", "--quick", cwd=tmp_path)
    skipped = {row["denominator"] for row in summary_rows(tmp_path) if not row["ratio"]}
    assert skipped == {"inductor", "mlx", "torch"}
    (run,) = runs(tmp_path)
    call(command, "audit", run)
    call(command, "report", run, cwd=tmp_path)
    call(command, "import", run / "samples.csv", "--compare", "on/off", cwd=tmp_path)


def test_a_study_that_needs_an_extra_names_it(scripts, tmp_path):
    command = scripts / "kernelstudy"
    call(command, "init", "--kind", "triton", cwd=tmp_path)
    said = call(command, "check", "study.yaml", cwd=tmp_path, status=3)
    assert "kernelstudy[t" in said and "Traceback" not in said


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is no git checkout")
def test_a_git_url_installs_the_workflow_and_the_templates(scripts, tmp_path):
    call(scripts / "pip", "install", "--no-deps", "--force-reinstall", f"git+{ROOT.as_uri()}")
    call(scripts / "kernelstudy", "init", cwd=tmp_path)
    call(scripts / "kernelstudy", "check", "study.yaml", cwd=tmp_path)
    assert "ragged-rmsnorm" in call(scripts / "kernelstudy", "list", cwd=tmp_path)
