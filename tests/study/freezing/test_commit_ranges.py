"""`rev: A..B`."""

import pytest
from studykit import RMSNORM_CPP, git, write_study

from kernelstudy import InputError, run_study
from kernelstudy.study.freezing.snapshot import take_snapshot
from kernelstudy.study.parsing import commit_ranges

STUDY = """\
name: history
ops: [rmsnorm]
shapes: [17x65]
protocol: {rounds: 2, blocks: 6, sample_ms: 0.05}
variants:
  mine: {cpp: kernel.cpp:rmsnorm, rev: main~3..main}
"""


def history(folder, text=STUDY, lacks_the_file=False):
    """Four commits, of which the second does not compile. Returns the variants' names too."""
    git(folder, "init", "-b", "main")
    names = []
    for number in range(4):
        end = "broken" if number == 1 else f"// {number}"
        study = write_study(folder, text, kernel_cpp=RMSNORM_CPP + end)
        if lacks_the_file and number == 1:
            (folder / "kernel.cpp").unlink()
        git(folder, "add", ".")
        git(folder, "commit", "-m", "change")
        names.append("mine." + git(folder, "rev-parse", "--short", "HEAD"))
    return study, names


def test_each_commit_is_a_variant_and_is_compared_with_the_one_before(tmp_path):
    study, names = history(tmp_path, STUDY + "  copy: {baseline: copy}\ncompare: [mine/copy]\n")
    snapshot = take_snapshot(study)
    a, b, c, d = names
    assert snapshot.study.compare == ((b, a), (c, b), (d, c), (d, "copy"))
    ends = [snapshot.files[f"variants/{name}/kernel.cpp"][-4:] for name in names]
    assert ends == [b"// 0", b"oken", b"// 2", b"// 3"]


@pytest.mark.parametrize("span", ["main..main~3", "main~2...main", "main~3..main", "nothing..main"])
def test_a_range_that_is_empty_too_long_or_unknown_is_refused(tmp_path, monkeypatch, span):
    monkeypatch.setattr(commit_ranges, "MAX_COMMITS", 3)
    study, _ = history(tmp_path, STUDY.replace("main~3..main", span))
    with pytest.raises(InputError, match=r"study\.yaml:6"):
        take_snapshot(study)


@pytest.mark.long
@pytest.mark.parametrize("lacks_the_file", [False, True])
def test_a_commit_that_does_not_build_is_shown_as_such(tmp_path, lacks_the_file):
    study, names = history(tmp_path, lacks_the_file=lacks_the_file)
    results = run_study(study, tmp_path / "out")
    assert [row.ratio is not None for row in results.summary] == [False, False, True]
    (plot,) = tmp_path.glob("out/reports/*/*/plots/commits-1.svg")
    assert f"{names[1].removeprefix('mine.')} (not built)" in plot.read_text()


@pytest.mark.parametrize(
    "source", ["cpp: kernel.cpp:rmsnorm", "python: late.py:f", "python: late:f", "command: ./late"]
)
def test_a_commit_that_lacks_the_file_is_kept_unless_all_do(tmp_path, source):
    git(tmp_path, "init", "-b", "main")
    git(tmp_path, "commit", "--allow-empty", "-m", "nothing")
    git(tmp_path, "commit", "--allow-empty", "-m", "nothing yet")
    text = STUDY.replace("cpp: kernel.cpp:rmsnorm", source).replace("main~3", "main~1")
    study = write_study(tmp_path, text, kernel_cpp=RMSNORM_CPP, late_py="def f(): pass")
    (tmp_path / "late").touch(0o755)
    with pytest.raises(InputError):
        take_snapshot(study)
    git(tmp_path, "add", ".")
    git(tmp_path, "commit", "-m", "add")
    assert [bool(v.missing) for v in take_snapshot(study).study.variants] == [True, False]
