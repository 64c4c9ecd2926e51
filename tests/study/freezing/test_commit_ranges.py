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


def history(folder, text=STUDY):
    """Four commits, of which the second does not compile. Returns the variants' names too."""
    git(folder, "init", "-b", "main")
    names = []
    for number in range(4):
        end = "broken" if number == 1 else f"// {number}"
        study = write_study(folder, text, kernel_cpp=RMSNORM_CPP + end)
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
def test_a_commit_that_does_not_build_is_shown_as_such(tmp_path):
    study, names = history(tmp_path)
    results = run_study(study, tmp_path / "out")
    assert [row.ratio is not None for row in results.summary] == [False, False, True]
    (plot,) = tmp_path.glob("out/reports/*/*/plots/commits-1.svg")
    assert f"{names[1].removeprefix('mine.')} (not built)" in plot.read_text()
