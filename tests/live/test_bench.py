import time

import numpy as np
import pytest

import kernelstudy
from kernelstudy import bench
from kernelstudy.live.results import provenance

pytestmark = pytest.mark.usefixtures("short_protocol")
X = np.random.default_rng(0).standard_normal((64, 33), np.float32)
W = np.linspace(0.5, 2, 33, dtype=np.float32)


def norm(x, w, eps=1e-5):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * w


def sleepy(x, w):
    time.sleep(0.002)
    return norm(x, w)


def raises(x, w):
    raise RuntimeError("<b>no kernel</b>")


def wrong_at_the_end(x, w):
    y = norm(x, w)
    y[-1, -1] += 0.01
    return y


def in_float16(x, w):
    return norm(x.astype(np.float16), w.astype(np.float16)).astype(x.dtype)


def overwrites(x, w):
    x[...] = norm(x, w)
    return x.copy()


def flat(result):
    return " ".join(str(result).split())


@pytest.mark.parametrize("reference", [norm, None])
def test_wrong_variants_fail_alone(reference):
    wrong = {f.__name__: f for f in (raises, wrong_at_the_end, in_float16, overwrites)}
    result = bench({"new": norm, **wrong, "old": norm}, X, W, reference=reference)
    found = {row.denominator: row.verdict for row in result.summary}
    assert found.pop("old") != "failed" and result.summary[-1].ratio > 0
    assert found == dict.fromkeys(wrong, "failed")
    assert "output[63, 32] is" in " ".join(result.failures)
    assert ("checked against those of 'old'" in flat(result)) == (not reference)
    for assertion in result.assert_faster, result.assert_not_slower:
        with pytest.raises(AssertionError, match="new/raises cannot be judged"):
            assertion()
    assert "&lt;b&gt;no kernel" in result._repr_html_()


def test_without_a_reference_the_last_variant_that_runs_decides():
    result = bench({"new": norm, "old": norm, "broken": raises}, X, W)
    assert [failure.partition(":")[0] for failure in result.failures] == ["broken"]


def test_the_assertions_follow_the_verdict():
    gain, loss = bench({"a": norm, "b": sleepy}, X, W), bench({"b": sleepy, "a": norm}, X, W)
    gain.assert_faster()
    gain.assert_not_slower()
    with pytest.raises(AssertionError, match="'b' is not shown to be faster than 'a'"):
        loss.assert_faster()
    with pytest.raises(AssertionError, match="slower"):
        loss.assert_not_slower()


@pytest.mark.parametrize("function", [lambda x: x * 2, lambda x: np.cumsum(x, 0)])
def test_an_answer_that_is_computed_once_fails_unless_nothing_varies(function):
    answer = function(X)
    variants = {"stale": lambda x: answer.copy(), "old": function}
    assert "vary=False" in bench(variants, X, reference=function).failures[0]
    fixed = bench(variants, X, reference=function, vary=False)
    assert not fixed.failures and "remembers its answer would" in flat(fixed)


def test_a_memoizer_cannot_be_asserted_faster():
    known = {}

    def memoized(x, w):
        if (key := x.tobytes() + w.tobytes()) not in known:
            known[key] = sleepy(x, w)
        return known[key].copy()

    result = bench({"new": memoized, "old": sleepy}, X, W, reference=norm)
    assert result.summary[0].verdict == "failed"
    with pytest.raises(AssertionError):
        result.assert_faster()


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: x - x.mean(0),
        lambda x, w: x / np.abs(x).max(),
        lambda x, w: np.tril(x),
        lambda x, w: x[:33] @ x[:33].T * w,
        lambda x, w: x.sum(),
        lambda x, w: (x.argmax(-1), x.max(-1)),
        lambda x, w: x * np.float64(0.1),
    ],
)
def test_right_variants_pass_whether_or_not_rows_are_independent(function):
    assert not bench({"a": function, "b": function}, X, W, reference=function).failures


def test_the_length_of_a_result_may_depend_on_the_values(monkeypatch):
    monkeypatch.setattr(provenance, "_SAMPLE_MS", 0.5)  # so that a sample has several calls
    variants = {"a": lambda x: x[x > 0], "more": lambda x: x[x > -0.1]}
    result = bench(variants | {"b": lambda x: np.extract(x > 0, x)}, X[:8])
    assert [failure.partition(":")[0] for failure in result.failures] == ["more"]


def test_a_result_may_be_empty():
    variants = {"a": lambda x: x[x > 99], "some": lambda x: x[x > 2], "b": lambda x: x[x > 98]}
    assert [failure.partition(":")[0] for failure in bench(variants, X).failures] == ["some"]


def test_offsets_are_never_rearranged():
    def segments(x, starts):
        seen.append(starts.copy())
        return np.add.reduceat(x, starts)

    seen, starts = [], np.arange(0, 64, 8)
    assert not bench({"a": segments, "b": segments}, X, starts).failures
    assert (np.array(seen) == starts).all()


@pytest.mark.parametrize("x", [X.T, X[::2, 3:20], X[::-1, ::-2], np.broadcast_to(W, (9, 33))])
def test_copies_keep_the_strides_and_values_and_other_arguments_pass_as_they_are(x):
    calls = []

    def watched(a, mode, again, nothing):
        calls.append((a.strides, mode, np.shares_memory(a, again), nothing, np.array_equal(a, x)))
        return a * 2

    plain = {"a": watched, "b": lambda a, *_: a + a}
    assert not bench(plain, x, "mode", x, None, reference=plain["b"], vary=False).failures
    assert set(calls) == {(x.strides, "mode", True, None, True)}


@pytest.mark.parametrize("with_reference", [True, False])
def test_an_update_in_place_is_judged_and_the_callers_copy_stays(with_reference):
    def add(x, w):
        x += w

    variants, x = {"new": add, "idle": lambda x, w: None, "old": add}, X.copy()
    result = bench(variants, x, W, reference=add if with_reference else None)
    assert [failure.partition(":")[0] for failure in result.failures] == ["idle"]
    assert np.array_equal(x, X)


@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize("with_reference", [True, False])
def test_output_buffers_may_hold_the_right_answer_already(library, with_reference):
    def writing(rows):
        def kernel(out, x, places):
            out[:rows, :33], places[:rows] = 2 * x[:rows], x[:rows].argmax(1)

        return kernel

    given = [np.hstack([2 * X, X]), X, X.argmax(1)]
    if library == "torch":
        given = list(map(pytest.importorskip("torch").from_numpy, given))
    variants = {"new": writing(64), "idle": writing(0), "short": writing(63), "old": writing(64)}
    result = bench(variants, *given, reference=variants["old"] if with_reference else None)
    assert [failure.partition(":")[0] for failure in result.failures] == ["idle", "short"]
    assert result.summary[-1].ratio and np.array_equal(given[0], np.hstack([2 * X, X]))


def test_leading_rows_of_padding_do_not_make_a_check_blind():
    x = np.random.default_rng(0).normal(size=(300, 1024)).astype(np.float32)
    x[:290] = 0
    (row,) = bench({"new": lambda x: x + x, "old": lambda x: 2 * x}, x).summary
    assert row.ratio


def noisy(x):
    return x + np.random.default_rng().normal(0, 0.002, x.shape).astype(x.dtype)


def dropout(x):
    return x * (np.random.default_rng().random(x.shape) < 0.75)


@pytest.mark.parametrize("given", [True, False])
@pytest.mark.parametrize(
    ("new", "old"), [(np.zeros_like, lambda x: x - x), (np.zeros_like, dropout), (np.copy, noisy)]
)
def test_a_check_that_cannot_tell_gives_no_ratio_and_passes_no_assertion(new, old, given):
    result = bench({"new": new, "old": old}, X, reference=old if given else None)
    (row,) = result.summary
    assert (row.ratio, row.verdict, result.failures) == (None, "unchecked", ())
    for assertion in (result.assert_faster, result.assert_not_slower):
        with pytest.raises(AssertionError):
            assertion()


@pytest.mark.parametrize(
    ("variants", "args", "options", "message"),
    [
        ([norm, norm], (X, W), {}, "give a dict"),
        ({"a/b": norm, "b": norm}, (X, W), {}, "'a/b' cannot name"),
        ({"twin": norm, "b": norm}, (X, W), {}, "'twin' cannot name"),
        ({"a": norm, "A": norm}, (X, W), {}, "letter case"),
        ({"a": X, "b": norm}, (X, W), {}, "'a' is a ndarray. Pass the function"),
        (None, (X, {"w": W.astype(complex)}), {}, "argument2.w .* complex128"),
        (None, (X,), {"kwargs": [W]}, "kwargs"),
        (None, (X,), {"cases": {"a": (X, W)}}, "cases"),
        (None, (), {"cases": {"a,b": (X, W)}}, "'a,b'"),
        (None, (X, W), {"tolerance": 0.1}, "tolerance"),
        (None, (X, W), {"tolerance": {"rtol": -1}}, "tolerance"),
        (None, (X, W), {"backward": True}, "backward"),
        (None, (X, W), {"boundary": "native"}, "torch tensors on CUDA"),
        (None, (X, W), {"reference": raises}, "the reference failed .* RuntimeError"),
        ({"a": raises, "b": raises}, (X, W), {}, "nothing to check outputs against"),
    ],
)
def test_a_mistake_is_named(variants, args, options, message):
    with pytest.raises(kernelstudy.InputError, match=message):
        bench(variants or {"a": norm, "b": norm}, *args, **options)


def test_a_saved_result_audits_and_has_its_report(tmp_path, command):
    result = bench({"new": norm, "bad": in_float16, "old": norm}, X, W, reference=norm)
    run = result.save(tmp_path, values=True)
    assert result.save(tmp_path, values=True) == run
    for path in run, tmp_path:
        assert kernelstudy.load_run(path).summary == result.summary
    report = tmp_path / "reports" / "bench" / run.name
    assert "come from one process" in (report / "tables.md").read_text()
    assert command("audit", run, "--report", report)[0] == 0
    status, printed = command("reproduce", run, "--out", tmp_path)
    assert status == 2 and "bench()" in printed
