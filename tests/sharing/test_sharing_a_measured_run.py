import shutil

import pytest
from studykit import SMALL_STUDY, kernelstudy, runs, write_study
from trustkit import needs_compiler

from kernelstudy.sharing import reproducing
from kernelstudy.store.folder import RunFolder

pytestmark = needs_compiler


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Whose study file and kernel are gone."""
    out, text = tmp_path_factory.mktemp("out"), SMALL_STUDY.replace("rounds: 2", "rounds: 1")
    study = write_study(tmp_path_factory.mktemp("study"), text)
    done = kernelstudy("run", study, "--out", out)
    assert done.returncode == 0, done.stdout + done.stderr
    shutil.rmtree(study.parent)
    return runs(out)[0]


def report_of(run):
    return run.parents[2] / "reports" / "small" / run.name


@pytest.mark.long
def test_the_pipelines_report_is_ignored_by_git_and_holds_the_code(run, command):
    assert (report_of(run) / ".gitignore").read_text() == "*\n"
    assert "sqrtf(sum / n" in (report_of(run) / "index.html").read_text()
    assert command("audit", run, "--report", report_of(run), "--require", "full")[0] == 0


@pytest.mark.long
def test_a_clone_without_outputs_passes_and_renders_the_same_report(run, tmp_path, command):
    assert command("publish", run, "--out", tmp_path)[0] == 0
    (copy,) = runs(tmp_path)
    status, said = command("audit", copy, "--report", report_of(copy))
    assert status == 0 and "depth 'rows'" in said
    page = (report_of(copy) / "index.html").read_text()
    assert command("publish", "--out", tmp_path)[0] == 0
    assert (report_of(copy) / "index.html").read_text() == page
    assert command("bundle", copy, "--full", "--out", tmp_path)[0] == 2


@pytest.mark.long
@pytest.mark.parametrize(("options", "status"), [([], 1), (["--full"], 0)])
def test_only_a_full_bundle_audits_in_full(run, tmp_path, command, options, status):
    assert command("bundle", run, "--out", tmp_path / "b.zip", *options)[0] == 0
    assert command("audit", tmp_path / "b.zip", "--require", "full")[0] == status


@pytest.mark.long
def test_reproduce_measures_again_from_the_frozen_sources(run, tmp_path, command):
    out = shutil.copytree(run.parents[2], tmp_path / "out", symlinks=True)
    assert command("bundle", run, "--out", tmp_path / "b.zip")[0] == 0
    status, said = command("reproduce", tmp_path / "b.zip", "--out", out)
    assert status == 0 and said.index("runs the code") < said.index("What differs"), said
    first, second = runs(out)
    assert second.name == f"{first.name}-2"
    before, after = (RunFolder(folder).provenance() for folder in (first, second))
    assert before.identity == after.identity and before.digest != after.digest
    assert f"the others are {first.name} " in (report_of(second) / "tables.md").read_text()
    assert command("report", first, "--out", out)[0] == 0
    assert f"the others are {second.name} " in (report_of(first) / "tables.md").read_text()


@pytest.mark.long
@pytest.mark.parametrize("name", ["report", "bundle", "publish", "reproduce"])
def test_a_command_given_inside_a_run_leaves_it_intact(run, tmp_path, command, monkeypatch, name):
    monkeypatch.chdir(shutil.copytree(run, tmp_path / "copy"))
    status, said = command(name, ".")
    assert status == 2 and "inside the run" in said
    assert command("audit", ".")[0] == 0


@pytest.mark.long
def test_reproduce_needs_as_many_cores_as_the_run_had_threads(run, command, monkeypatch):
    monkeypatch.setattr(reproducing, "usable_cores", lambda: 0)
    status, said = command("reproduce", run)
    assert status == 3 and "runs the code" not in said
