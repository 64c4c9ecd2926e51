import csv
import io
import random
import re
import statistics
from dataclasses import replace

import pytest
from reportkit import case, invent, many_cases, markdown, results_of, section

from kernelstudy.method.ratios import verdict_of
from kernelstudy.method.summary import Comparison
from kernelstudy.model.records import Fault
from kernelstudy.report import cautions, wording
from kernelstudy.report.answer import claims
from kernelstudy.report.formats.spreadsheet import summary_csv
from kernelstudy.report.tables import headline

SMALL, LARGE = case((17, 65)), case((257, 1538))
WRONG = {"fault": Fault("wrong", "is beyond the bound")}
TWO_PEERS = {
    SMALL: {"on": 2, "off": 200, "inductor": 8, "torch": 16, "copy": 1},
    LARGE: {"on": 40, "off": 200, "inductor": 80, "torch": 10, "copy": 5},
}


def means(audited, field="boundary"):
    return {
        (value, found.standing.subject): (found.standing.mean, found.to_copy)
        for value, found in headline.headlines(results_of(audited), field)
    }


def about(*values):
    return pytest.approx(values, rel=0.005)


def test_headline_is_against_each_cases_fastest_peer_and_the_copy():
    audited = invent(TWO_PEERS, "on/off on/inductor on/torch on/copy")
    assert means(audited) == {("native", "on"): about(1, 4)}
    (claim,) = claims(results_of(audited))
    assert "1.00" in claim.text and "off" not in claim.text
    assert re.search(r"1 faster, 1 slower.*4\.00.*257x1538", claim.detail)


def test_leaving_a_peer_out_of_compare_does_not_hide_it():
    audited = invent(TWO_PEERS, "on/off on/inductor")
    assert means(audited) == {("native", "on"): about(1, 4)}
    assert "| 257x1538 | on/torch | 4.00 |" in section(audited, "Losses and limits")
    assert "torch" not in summary_csv(results_of(audited))


def test_means_are_split_by_each_field_that_varies_and_never_mix_boundaries():
    audited = invent(
        {
            case(): {"on": 1, "torch": 2, "copy": 1},
            case(op="softmax", dtype="float16", threads=4): {"on": 1, "torch": 8, "copy": 1},
            case(boundary="e2e"): {"on": 3, "torch": 1, "copy": 1},
        },
        "on/torch",
    )
    assert means(audited) == {("native", "on"): about(0.25, 1), ("e2e", "on"): about(3, 3)}
    for field, value in ("operator", "softmax"), ("dtype", "float16"), ("threads", "4"):
        assert f"Geometric means by {field}" in markdown(audited)
        assert f"| native | {value} | on | 0.125 |" in markdown(audited)


def test_best_of_several_subjects_is_labelled_as_picked_afterwards():
    times = {SMALL: {"a": 1, "b": 4, "torch": 2}, LARGE: {"a": 4, "b": 1, "torch": 2}}
    audited = invent(times, "a/torch b/torch")
    found = {subject: mean for (_, subject), (mean, _) in means(audited).items()}
    assert found == pytest.approx({"a": 1, "b": 1, headline.BEST: 0.5}, rel=0.005)
    assert re.search(r"picked afterwards.* 0\.500 ", section(audited, "Exact figures"))


@pytest.mark.parametrize("peer", [{}, {"mlx": {"skipped": "mlx is not installed"}}])
def test_without_a_peer_the_answer_is_the_studys_own_comparison(peer):
    audited = invent({SMALL: {"new": 3, "old": 6, **peer}}, "new/old" + " new/mlx" * bool(peer))
    (claim,) = claims(results_of(audited))
    assert re.search(r"'new'.* 2\.00 .*faster.*'old'", claim.text)
    assert re.search(r"0\.500.*95% interval 0\.", claim.detail)
    assert "library" in section(audited, "Answer")


def test_a_failed_case_is_counted_and_has_no_ratio():
    audited = invent({SMALL: {"on": 1, "torch": 2}, LARGE: {"on": WRONG, "torch": 2}}, "on/torch")
    failure, claim = claims(results_of(audited))
    assert re.search(r"'on'.* 1 of 2 ", failure.text) and "beyond the bound" in failure.why
    assert "1 faster, 1 failed" in claim.detail and failure.is_loss and not claim.is_loss
    assert "1 of 2 cases" in claim.text


def test_short_protocols_are_marked_in_the_answer():
    text = section(invent({SMALL: {"a": 1, "b": 2}}, "a/b", rounds=2, quick=True), "Answer")
    assert "--quick" in text and "2 rounds" in text and "times faster" not in text


def test_the_answer_has_a_plot_and_a_cause_that_points_its_way():
    times = {SMALL: {"a": 1, "b": 8}, LARGE: {"a": 2, "b": 1}}
    audited = invent(times, "a/b")
    cases = [
        replace(one, comparisons=(replace(one.comparisons[0], why=why),))
        for one, why in zip(audited.summary.cases, ("b stalls", "a stalls"), strict=True)
    ]
    audited = replace(audited, summary=replace(audited.summary, cases=tuple(cases)))
    answer = section(audited, "Answer")
    assert "b stalls" in answer and "a stalls" not in answer and "ratios-1.svg" in answer


def test_a_long_answer_is_cut_but_still_counts_its_losses():
    times = {f"v{index}": 1 for index in range(9)} | {"last": 4, "torch": 2}
    found = claims(results_of(invent({SMALL: times}, " ".join(f"{v}/torch" for v in times)[:-12])))
    assert len(found) == 7 and "3 faster, 1 slower" in found[-1].detail


def test_sections_put_losses_before_plots_and_big_tables():
    text = markdown(many_cases(16))
    titles = "Answer", "Slower cases", "Plots", "Every comparison", "Method", "Provenance", "Audit"
    places = [text.index(f"# {title}\n") for title in titles]
    assert places == sorted(places)


def test_many_large_losses_do_not_crowd_out_a_small_one():
    times = {case((rows, 8)): {"bad": 9, "good": 0.5, "torch": 1} for rows in range(1, 51)}
    times[case((50, 8))]["good"] = 1.1
    listed = section(invent(times, "bad/torch good/torch"), "Losses and limits")
    assert (listed.count("| bad/torch |"), listed.count("| good/torch |")) == (39, 1)


def test_csv_has_the_contracts_columns_at_full_precision():
    times = {SMALL: {"on": 1, "torch": 3, "bad": WRONG, "mlx": {"skipped": "absent"}}}
    audited = invent(times, "on/torch bad/on on/mlx")
    text = summary_csv(results_of(audited))
    assert text.startswith(
        "case,op,shape,dtype,boundary,threads,numerator,denominator,numerator_us,denominator_us,"
        "ratio,ci_low,ci_high,round_min,round_max,wins,rounds,control_ratio,verdict,note,"
    )
    assert text.splitlines()[1].startswith(
        "rmsnorm-17x65-float32-native-t1,rmsnorm,17x65,float32,native,1,on,torch,"
    )
    timed, failed, skipped = csv.DictReader(io.StringIO(text))
    (summary,) = audited.summary.cases
    for field in ("ratio", "ci_low", "ci_high", "round_min", "round_max", "wins"):
        assert float(timed[field]) == getattr(summary.comparisons[0], field)
    assert float(timed["denominator_us"]) == summary.times_us["torch"]
    assert (float(timed["control_ratio"]), timed["rounds"]) == (summary.control_ratio, "10")
    assert (failed["verdict"], failed["ratio"]) == ("failed", "") and "bound" in failed["note"]
    assert (skipped["verdict"], skipped["ratio"], skipped["note"]) == ("skipped", "", "mlx: absent")


def test_bandwidth_counts_the_bytes_that_must_move():
    audited = invent({case((1000, 1000)): {"a": 100, "b": 200}}, "a/b")
    assert "| 10/10 | 80.0 |" in section(audited, "Exact figures")


@pytest.mark.parametrize(
    ("ratio", "low", "high", "texts"),
    [
        (0.51234, 0.5119, 0.5131, ("0.512", "0.511 to 0.514")),
        (0.51234, 0.46, 0.58, ("0.51", "0.46 to 0.58")),
        (1.00412, 1.0029, 1.0061, ("1.004", "1.002 to 1.007")),
        (12.3456, 9.2, 15.1, ("12", "9 to 16")),
        (0.5, None, None, ("0.500", "")),
    ],
)
def test_digits_follow_the_interval_which_is_rounded_outwards(ratio, low, high, texts):
    comparison = Comparison("a", "b", "faster", "", ratio, low, high)
    assert (wording.ratio_text(comparison), wording.interval_text(comparison)) == texts


def test_a_slower_verdict_never_stands_beside_a_ratio_of_one():
    comparison = Comparison("a", "b", "slower", "", 1.04, 1.02, 1.31)
    assert wording.ratio_text(comparison) == "1.04"


def test_no_best_variant_is_picked_when_only_one_has_times():
    times = {"a": 1, "b": {"fault": Fault("crash", "SIGSEGV")}, "inductor": 2}
    report = markdown(invent({case(): times}, "a/inductor b/inductor"))
    assert re.search(r"'a'.* 2\.00 ", report) and "picked afterwards" not in report


@pytest.mark.parametrize(("spread", "margin"), [(0.025, 0.02), (0.05, 0.02), (0.03, 0.005)])
def test_the_rounds_that_a_caution_suggests_find_the_change_about_nine_times_in_ten(spread, margin):
    change, noise = margin + 0.01, random.Random(3)
    rounds = cautions.rounds_needed(spread, margin, change)
    tries = ([noise.lognormvariate(change, spread) for _ in range(rounds)] for _ in range(1000))
    assert 0.8 < statistics.mean(verdict_of(r, margin, None) == "slower" for r in tries) < 0.96
