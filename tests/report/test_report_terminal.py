import re

from reportkit import case, invent, many_cases, results_of

from kernelstudy.model.records import CaseRecord, Fault, Outcome
from kernelstudy.report.terminal import print_checks, print_results

HALF = {case(): {"a": 1, "b": 2}}


def shown(audited, capsys):
    print_results(audited.run, audited.summary)
    text = capsys.readouterr().out
    assert text.isascii() and max(map(len, text.splitlines())) <= 100
    return text


def test_twelve_cases_take_one_line_each(capsys):
    audited = many_cases(12)
    lines = shown(audited, capsys).splitlines()
    for one, summary in results_of(audited).cases:
        (line,) = (line for line in lines if line.startswith(results_of(audited).label(one)))
        assert line.split()[-9::2] == [comparison.verdict for comparison in summary.comparisons]


def test_intervals_are_shown_where_they_fit(capsys):
    assert re.search(r"0\.50\d \[0\.49\d to 0\.50\d\] faster", shown(invent(HALF, "a/b"), capsys))


def test_many_cases_give_means_and_the_worst_losses(capsys):
    results = results_of(audited := many_cases(120))
    text = shown(audited, capsys)
    worst = max((r for r in results.rows if r.pair != "on/copy"), key=lambda r: r.comparison.ratio)
    assert len(text.splitlines()) < 40 and "by operator" in text
    assert results.label(worst.case) in text


def test_comparisons_that_do_not_fit_continue_below(capsys):
    times = {f"a-rather-long-name-{index}": 1 + index for index in range(8)}
    first, *others = times
    text = shown(invent({case(): times}, " ".join(f"{first}/{o}" for o in others)), capsys)
    assert all(f"{first}/{other}" in text for other in others)


def test_a_failure_is_explained_without_its_control_characters(capsys):
    crash = {"fault": Fault("error", "it said \x1b[2J" + "no " * 80)}
    audited = invent({case(): {"a": 1, "b": crash}}, "a/b")
    print_results(audited.run, audited.summary)
    text = capsys.readouterr().out
    assert "failed: b: it said" in text and "\x1b" not in text


def test_checks_give_each_variants_worst_error_and_every_fault(capsys):
    wrong = Fault("wrong", "is off", "large", (1, 2), "0.0", "1.0")
    print_checks(
        [
            CaseRecord("one", [Outcome("a", errors={"timed": 0.1}), Outcome("b", fault=wrong)]),
            CaseRecord("two", [Outcome("a", errors={"tiny": 0.4}), Outcome("b", skipped="no")]),
        ]
    )
    assert capsys.readouterr().out.splitlines() == [
        "a: ok in 2 of 2 cases, worst error 0.40 of the bound",
        f"b: failed: {wrong} [one]",
        "b: skipped: no [two]",
        "hard inputs that ran: tiny [two]",
    ]
