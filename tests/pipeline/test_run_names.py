"""A command finds a stored run again only if that is a run of this very study."""

from studykit import SMALL_STUDY, write_study

from kernelstudy.pipeline.run_names import current_job, name_run
from kernelstudy.study.freezing.snapshot import take_snapshot

STUDY = SMALL_STUDY.replace("cpp: kernel.cpp:rmsnorm", "python: kernel.py:f, arrays: numpy")


def named(folder, text=STUDY):
    return name_run(take_snapshot(write_study(folder, text, kernel_py="")), lambda: b"mark")


def test_an_edit_to_a_path_that_the_run_leaves_out_starts_a_new_run(tmp_path):
    old, same, new = (
        named(tmp_path, STUDY.replace("numpy", f"numpy, env: {{TABLES: /data/{version}/final}}"))
        for version in ("v1", "v1", "v2")
    )
    assert old.identity.plan == new.identity.plan
    assert old.first_run == same.first_run != new.first_run


def test_what_git_left_of_a_published_run_keeps_its_folder(tmp_path):
    run, state = named(tmp_path), tmp_path / ".kernelstudy"
    first, _ = current_job(run, state, again=False)
    (first.run.path / "outputs").mkdir(parents=True)
    job, repeat = current_job(run, state, again=False)
    assert (job.run.path.name, repeat) == (f"{run.first_run}-2", 2)
