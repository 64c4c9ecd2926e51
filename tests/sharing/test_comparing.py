import re

import pytest
from reportkit import case, imported, invent, variant

from kernelstudy.sharing.comparing import outcome, print_comparison


@pytest.mark.parametrize(
    ("before", "after", "word"),
    [
        ("faster", "faster", "held"),
        ("slower", "faster", "reversed"),
        ("faster", "same", "changed"),
        ("faster", "failed", "changed"),
        ("inconclusive", "failed", "changed"),
        ("same", "inconclusive", "lost"),
        ("faster", "skipped", "lost"),
        ("inconclusive", "slower", "settled"),
        ("inconclusive", "inconclusive", "open"),
    ],
)
def test_two_verdicts_give_a_conclusion(before, after, word):
    assert outcome(before, after) == word


def test_ratios_are_compared_and_times_are_not(capsys):
    one, two, three = case((1, 8)), case((2, 8)), case((3, 8))
    first = invent({c: {"a": 1, "b": 2} for c in (one, two, three)}, "a/b", scatter=0)
    second = invent(
        {one: {"a": 700, "b": 1400}, two: {"a": 1400, "b": 700}},
        "a/b",
        scatter=0,
        variants=[variant("a", params={"tile": 8})],
        sources={"variants/b/kernel.cpp": "edited"},
    )
    second.run.provenance.identity.versions["python"] = "3.13.1"
    print_comparison(first, second)
    text = capsys.readouterr().out
    lines = [line.split() for line in text.splitlines() if " a/b " in line]
    assert [(line[0], line[-1]) for line in lines] == [("2x8", "reversed"), ("1x8", "held")]
    assert [float(line[-2][:-1]) for line in lines] == pytest.approx([300, 0], abs=1)
    assert "700" not in text and re.search("1 comparison.*first", text)
    assert "sources: variants/b/kernel.cpp" in text and "param tile: none, then 8" in text
    assert "version of python: 3.12.0, then 3.13.1" in text


def test_unrelated_runs_and_reproducing_an_import_are_mistakes(tmp_path, command):
    first, second = imported(tmp_path, {"x": 0.5}), imported(tmp_path, {"y": 0.5})
    assert command("compare", first, first)[0] == 0
    assert command("compare", first, second)[0] == command("reproduce", first)[0] == 2


def test_the_damaged_one_of_two_runs_is_named(tmp_path, command):
    first, second = imported(tmp_path, {"x": 0.5}), imported(tmp_path, {"x": 0.6})
    (second / "samples.csv").write_text("")
    status, said = command("compare", first, second)
    assert status == 1 and f"{second}: samples.csv" in said and first.name not in said
