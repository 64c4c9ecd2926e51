"""Nestings, keywords, closures, one callable, cases, tolerances and unchecked timing. In NumPy."""

import csv
import dataclasses
import io
import subprocess
import sys
import time
from collections import Counter, namedtuple

import numpy as np
import pytest

import kernelstudy
from kernelstudy import bench
from kernelstudy.base.errors import InputError
from kernelstudy.live import progress
from kernelstudy.live.timing import in_process

pytestmark = pytest.mark.usefixtures("short_protocol")
X, Y = np.random.default_rng(0).standard_normal((2, 32, 33), np.float32)
Pair = namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Batch:
    x: np.ndarray
    rest: object


def verdicts(result):
    return {row.denominator: row.verdict for row in result.summary}


def failed(result):
    return [name for name, verdict in verdicts(result).items() if verdict == "failed"]


@pytest.mark.parametrize("with_reference", [True, False])
def test_nested_arguments_are_copied_and_nested_results_are_checked(with_reference):
    def right(batch, pairs, *, scale, log):
        assert log is own_log and batch.x is not X
        total = batch.x * scale["by"] + batch.rest[0] * pairs[0].left
        return {"sum": total, "more": Batch(total.sum(1), [None, "text", total.max(0)])}

    def reordered(*args, **kwargs):
        return dict(reversed(right(*args, **kwargs).items()))

    def wrong_inside(*args, **kwargs):
        found = right(*args, **kwargs)
        found["more"].rest[2][5] += 0.1
        return found

    def lacking(*args, **kwargs):
        return {"sum": right(*args, **kwargs)["sum"]}

    own_log = []
    result = bench(
        {f.__name__: f for f in (reordered, wrong_inside, lacking, right)},
        Batch(X, (Y, 3)),
        [Pair(Y + 1, None)],
        kwargs={"scale": {"by": X[0]}, "log": own_log},
        reference=right if with_reference else None,
    )
    assert failed(result) == ["wrong_inside", "lacking"]
    assert "output.more.rest.2[5]" in " ".join(result.failures)


@pytest.mark.parametrize("keys", [("y", "lse"), (1, 0)])
def test_a_dict_is_matched_with_a_dict_by_key_and_with_a_tuple_in_its_own_order(keys):
    first, second = keys
    variants = {
        "tuple": lambda x: (2 * x, np.exp(x))[:: 1 if first == "y" else -1],
        "swapped": lambda x: {second: 2 * x, first: np.exp(x)},
        "reordered": lambda x: {second: np.exp(x), first: 2 * x},
        "dict": lambda x: {first: 2 * x, second: np.exp(x)},
    }
    assert failed(bench(variants, X)) == ["swapped"]


def test_many_numbers_are_matched_by_key():
    words = [f"word{key * key % 41}" for key in range(100)]
    variants = {"counter": Counter, "sorted": lambda w: {k: w.count(k) for k in sorted(set(w))}}
    assert bench(variants, words).summary[0].ratio


def test_a_callable_may_take_its_dict_apart():
    batch = {"x": X, "y": Y}
    result = bench({"a": lambda b: b.pop("x") + b["y"], "b": lambda b: b["y"] + b["x"]}, batch)
    assert not result.failures and len(batch) == 2


def test_closures_are_checked_against_each_other_and_say_what_was_not():
    variants = {
        "a": lambda: X @ Y.T,
        "wrong": lambda: X @ X.T,
        "b": lambda: np.einsum("ik,jk", X, Y),
    }
    result = bench(variants)
    assert failed(result) == ["wrong"] and result.summary[1].ratio
    assert "closure" in str(result)


def test_a_closure_that_only_writes_is_checked_on_what_it_writes():
    out, other = np.zeros_like(X), np.zeros_like(X)

    def writing(operation, target):
        return lambda: [operation(X, Y, out=target), None][1]

    variants = {
        "own_buffer": writing(np.add, other),
        "returns": lambda: X + Y,
        "idle": lambda: None,
        "wrong": writing(np.subtract, out),
        "old": writing(np.add, out),
    }
    assert failed(bench(variants)) == ["idle", "wrong"]
    assert not out.any() and not other.any()


def test_a_cache_that_is_filled_once_is_left_filled():
    class Lazy:
        def __init__(self):
            self.table, self.is_ready = np.zeros_like(X), False

        def __call__(self, x):
            if not self.is_ready:
                self.table[...], self.is_ready = Y, True
            return x + self.table

    lazy = Lazy()
    assert not bench({"lazy": lazy, "plain": lambda x: x + Y}, X).failures
    assert np.array_equal(lazy(X), X + Y)


def test_calls_that_leave_nothing_to_check_get_times_and_no_verdict():
    (row,) = bench({"a": lambda: None, "b": lambda: time.sleep(1e-4)}).summary
    assert (row.verdict, row.ratio) == ("unchecked", None) and row.denominator_us > 100


def test_one_callable_gets_a_time_and_no_ratio(tmp_path):
    result = bench(np.exp, X, reference=np.exp)
    (row,) = result.summary
    assert (row.numerator, row.denominator, row.ratio, row.rounds) == ("exp", None, None, 6)
    assert row.numerator_us > 0 and 0 < row.numerator_error < 1e-6
    assert kernelstudy.load_run(result.save(tmp_path, values=True)).summary == [row]
    assert bench(np.exp2, X, reference=np.exp).summary[0].verdict == "failed"
    assert bench(lambda: None).summary[0].verdict == "timed"
    with pytest.raises(AssertionError):
        result.assert_not_slower()


def test_each_case_has_its_rows_and_a_place_on_the_curve(tmp_path):
    def wrong_if_large(x, by):
        return x * by + (len(x) > 8)

    variants = {"a": lambda x, by: by * x, "b": wrong_if_large, "c": lambda x, by: x * by}
    result = bench(variants, cases={"small": (X[:4],), (32, 33): X}, kwargs={"by": 3})
    found = [(row.case, row.shape, row.verdict == "failed") for row in result.summary]
    assert found[::2] == [("small", (4, 33), False), ("32x33", (32, 33), True)]
    assert "<img" in result._repr_html_()
    run = result.save(tmp_path, values=True)
    assert kernelstudy.load_run(run).summary == result.summary
    assert (tmp_path / "reports/bench" / run.name / "plots/time-1.svg").exists()


def test_an_approximation_is_told_the_tolerance_that_passes_it(tmp_path):
    variants = {"rough": lambda x: np.tanh(x) * np.float32(1.001), "exact": np.tanh}
    strict = bench(variants, X, reference=np.tanh)
    (row,) = strict.summary
    assert row.verdict == "failed" and row.numerator_error == pytest.approx(1e-3, rel=0.01)
    rtol, atol = strict._results.histories[0].faults()["rough"].tolerance
    assert f'"rtol": {rtol:g}' in strict.failures[0]
    variants["rougher"] = lambda x: np.tanh(x) * np.float32(1.01)
    result = bench(variants, X, reference=np.tanh, tolerance={"rtol": rtol, "atol": atol})
    assert failed(result) == ["rougher"]
    report = tmp_path / "reports/bench" / result.save(tmp_path).name
    first, _ = csv.DictReader((report / "summary.csv").read_text().splitlines())
    assert float(first["denominator_error"]) < 1e-6 < float(first["numerator_error"])
    assert (report / "plots/time-and-error.svg").exists()


def test_a_narrower_result_needs_a_tolerance():
    variants = {"half": lambda x: np.tanh(x).astype(np.float16), "exact": np.tanh}
    assert bench(variants, X).summary[0].numerator_error > 1e-5
    assert not bench(variants, X, tolerance={"atol": 1e-3}).failures
    assert bench({"wide": lambda x: np.float64(2 * x), "own": lambda x: 2 * x}, X).failures


def test_unchecked_timing_says_so_everywhere(tmp_path):
    x = X.copy()
    result = bench({"a": lambda x: np.negative(x, out=x), "b": np.sum}, x, check=False)
    (row,) = result.summary
    assert row.ratio and row.numerator_error is None and np.array_equal(x, X)
    report = tmp_path / "reports/bench" / result.save(tmp_path, values=True).name
    stored = [(report / name).read_text() for name in ("summary.csv", "tables.md", "index.html")]
    for text in (str(result), result._repr_html_(), row.note, *stored):
        assert "not checked" in " ".join(text.split())


@pytest.mark.parametrize("own", [True, False])
def test_random_variants_start_from_the_same_state(own):
    generator = np.random.default_rng(1) if own else np.random

    def dropout(keep):
        return lambda x: x * (generator.random(x.shape) < keep)

    variants = {"a": dropout(0.75), "other": dropout(0.7), "zeros": np.zeros_like}
    result = bench(variants, X, reference=dropout(0.75))
    assert failed(result) == ["other", "zeros"] and len(result.failures) == 2


def test_an_interrupt_gives_the_rounds_so_far(monkeypatch, tmp_path):
    def run(host, request):
        if request.round == 2:
            raise KeyboardInterrupt
        return whole_run(host, request)

    whole_run = in_process.InProcess.run
    monkeypatch.setattr(in_process.InProcess, "run", run)
    result = bench({"a": np.exp, "b": np.exp}, cases={"first": X, "second": Y})
    (row,) = result.summary
    assert result.interrupted and row.ratio and (row.rounds, row.ci_low) == (2, None)
    with pytest.raises(AssertionError):
        result.assert_not_slower()
    with pytest.raises(kernelstudy.InputError):
        result.save(tmp_path)


@pytest.mark.parametrize("call_s", [0.022, 0.045])
def test_long_calls_get_short_rounds_that_pass_the_audit(tmp_path, call_s):
    calls = []

    def slow(x):
        calls.append(time.sleep(call_s))
        return x + x

    result = bench({"a": slow, "b": slow}, X, vary=False)
    assert result.summary[0].ci_low and len(calls) < 84
    assert kernelstudy.load_run(result.save(tmp_path)).summary == result.summary


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_is_only_for_a_terminal(monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_QUIET_S", 0)
    bench(np.exp, X)
    assert ("bench" in stream.getvalue()) == is_terminal and "\n" not in stream.getvalue()


def test_it_needs_no_torch_and_lists_its_names():
    script = """
import sys
import numpy as np, kernelstudy
assert {"bench", "Row"} <= set(dir(kernelstudy))
x = np.linspace(1, 2, 99)
variants = {"a": lambda d: [d["x"] * 2], "b": lambda d: d["x"] + d["x"]}
assert kernelstudy.bench(variants, {"x": x}).summary[0].ratio
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_plain_python_is_checked_too():
    variants = {"a": sorted, "unsorted": list, "b": lambda keys: sorted(keys, reverse=True)[::-1]}
    result = bench(variants, [key * 7 % 100 for key in range(100)])
    assert failed(result) == ["unsorted"] and result.summary[1].ratio


def test_an_argument_that_contains_itself_is_refused():
    listed, options, batch = [X], {"scale": 2}, Batch(X, [])
    listed.append(listed), options.update(own=options), batch.rest.append(batch)
    for argument in (listed, options, batch):
        with pytest.raises(InputError, match="argument2 contains itself"):
            bench({"a": lambda x, _: x, "b": lambda x, _: +x}, X, argument)


def test_a_result_that_contains_itself_fails_its_variant():
    def looped(x):
        (result := [-x]).append(result)
        return result

    (failure,) = bench({"a": looped, "b": np.negative}, X).failures
    assert "contains itself" in failure


def test_a_callable_that_exits_does_not_end_the_caller():
    def exits(x):
        sys.exit(0)

    def exits_in_float64(x):
        return -x if x.dtype == np.float32 else sys.exit(0)

    (failure,) = bench({"a": exits, "b": np.negative}, X).failures
    assert "SystemExit" in failure
    with pytest.raises(InputError, match=r"the reference failed.*sys\.exit"):
        bench(np.negative, X, reference=exits)
    assert not bench(np.negative, X, reference=exits_in_float64).failures


async def awaited(x):
    return -x


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize("lazy", [lambda x: (-y for y in x), lambda x: map(abs, x), awaited])
def test_a_callable_that_puts_off_its_work_is_refused(lazy, check):
    with pytest.raises(InputError, match=r"'a' returns a .* has not run"):
        bench({"a": lazy, "b": lazy}, X, check=check)


def test_every_call_gets_a_list_or_dict_without_tensors_as_it_was_passed():
    seen = set()

    def spending(x, order, *, options):
        seen.add(repr((order, options)))
        order.sort()
        return x * options.pop("scale", 1) + options["more"][0].pop()

    def plain(x, order, *, options):
        return x * options["scale"] + options["more"][0][-1]

    order, options = [3, 1, 2], {"scale": 3, "more": ([4, 5],)}
    passed = repr((order, options))
    assert not bench({"a": spending, "b": plain}, X, order, kwargs={"options": options}).failures
    assert seen == {passed} and repr((order, options)) == passed


def test_every_call_gets_the_entries_that_an_earlier_one_replaced():
    lengths = set()

    def growing(cache):
        lengths.add(len(cache["keys"]))
        cache["keys"] = np.concatenate([cache["keys"], cache["keys"][:1]])
        return cache["keys"].max(0)

    assert not bench({"a": growing, "b": lambda c: c["keys"].max(0)}, {"keys": X}).failures
    assert lengths == {len(X)}
