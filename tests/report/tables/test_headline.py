import csv
import io
import random
import re
import statistics

import pytest
from reportkit import case, invent, many_cases, markdown, results_of, section

from kernelstudy.method.ratios import verdict_of
from kernelstudy.method.summary import Comparison
from kernelstudy.model.records import Fault
from kernelstudy.report import sensitivity, wording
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
    (sentence,) = headline.sentences(results_of(audited))
    assert "1.00" in sentence and "1 faster, 1 slower" in sentence and "off" not in sentence


def test_leaving_a_peer_out_of_compare_does_not_hide_it():
    audited = invent(TWO_PEERS, "on/off on/inductor")
    assert means(audited) == {("native", "on"): about(1, 4)}
    assert "| 257x1538 | on/torch | 4.00 |" in section(audited, "What goes against it")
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
    assert re.search(r"picked afterwards.* 2\.00 ", section(audited, "Answer"))


@pytest.mark.parametrize("peer", [{}, {"mlx": {"skipped": "mlx is not installed"}}])
def test_without_a_peer_the_answer_is_the_studys_own_comparison(peer):
    audited = invent({SMALL: {"new": 3, "old": 6, **peer}}, "new/old" + " new/mlx" * bool(peer))
    first, second = headline.sentences(results_of(audited))
    assert re.search(r"native.*'new'.* 2\.00 .*faster.*'old'", first)
    assert "ratio 0.500; 1 faster; 95% interval 0." in first
    assert "library" in second


def test_a_failed_case_is_counted_and_has_no_ratio():
    audited = invent({SMALL: {"on": 1, "torch": 2}, LARGE: {"on": WRONG, "torch": 2}}, "on/torch")
    assert "; 1 faster, 1 failed)" in section(audited, "Answer")
    assert re.search(r"Failed.*\bon\b", section(audited, "Answer"))


def test_short_protocols_are_marked_before_the_answer():
    text = section(invent({SMALL: {"a": 1, "b": 2}}, "a/b", rounds=2, quick=True), "Answer")
    assert text.index("first look") < text.index("no interval") < text.index("'a' takes")


def test_sections_put_losses_before_plots_and_big_tables():
    text = markdown(many_cases(16))
    titles = "Answer", "Slower cases", "Plots", "Every comparison", "Method", "Provenance", "Audit"
    places = [text.index(f"# {title}\n") for title in titles]
    assert places == sorted(places)


def test_many_large_losses_do_not_crowd_out_a_small_one():
    times = {case((rows, 8)): {"bad": 9, "good": 0.5, "torch": 1} for rows in range(1, 51)}
    times[case((50, 8))]["good"] = 1.1
    listed = section(invent(times, "bad/torch good/torch"), "What goes against it")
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
    answer = section(invent({case(): times}, "a/inductor b/inductor"), "Answer")
    assert re.search(r"'a'.* 2\.00 ", answer) and "picked afterwards" not in answer


@pytest.mark.parametrize(("spread", "rounds"), [(0.01, 10), (0.05, 10), (0.05, 30)])
def test_the_change_said_to_be_findable_is_found_about_nine_times_in_ten(spread, rounds):
    change, noise = sensitivity.findable(spread, rounds, 0.02), random.Random(3)
    tries = ([noise.lognormvariate(change, spread) for _ in range(rounds)] for _ in range(1000))
    assert 0.84 < statistics.mean(verdict_of(r, 0.02, None) == "slower" for r in tries) < 0.96
