"""A router that picks groups and then experts may break ties, and order its picks, as it likes."""

from functools import partial

import pytest

from kernelstudy import bench
from kernelstudy.method.judging import judge_limits
from kernelstudy.model.dtypes import on_the_host, stored_as
from kernelstudy.oracle.blind_spots import blind_spots
from kernelstudy.oracle.exact import Oracle
from kernelstudy.oracle.hard_rows import hard_rows
from kernelstudy.oracle.inputs import Inputs
from kernelstudy.problems.files.reading import read_operator

torch = pytest.importorskip("torch")
ROUTER = """
import torch

def inputs(M, E):
    return {"logits": (M, E), "bias": (E,)}

def torch_form(logits, bias):
    scores = logits.float().sigmoid()
    grouped = (scores + bias / 8).view(len(logits), 8, -1)
    groups = grouped.topk(2).values.sum(-1).topk(4, sorted=%(ordered)s).indices
    is_out = torch.ones(len(logits), 8, dtype=torch.bool).scatter(1, groups, False)
    masked = grouped.masked_fill(is_out[..., None], float("%(fill)s")).flatten(1)
    experts = masked.topk(6, sorted=%(ordered)s).indices
    weights = scores.gather(1, experts)
    return weights / weights.sum(-1, keepdim=True), experts
"""
QUANTIZER = """
import torch

def inputs(M, N):
    return {"x": (M, N)}

def torch_form(x):
    scale = (x.amax(-1, True) - x.amin(-1, True)) / 255
    zero = (-x.amin(-1, True) / scale + 0.5).floor()
    return ((x / scale + 0.5).floor() + zero).clamp(0, 255).byte(), scale, zero.int()
"""


def lowest_first(x, k):
    return x.argsort(dim=-1, descending=True, stable=True)[..., :k]


def highest_first(x, k):
    return x.shape[-1] - 1 - lowest_first(x.flip(-1), k)


def by_index(x, k):
    return highest_first(x, k).sort().values


def torchs_own(x, k):
    return x.topk(k, sorted=False).indices


def repeating(x, k):
    """Finds each of the k largest values again, and so gives one index twice at a tie."""
    return (x[:, None] == x.topk(k).values[..., None]).int().argmax(-1)


def route(top, fill, logits, bias, groups=4):
    scores = logits.float().sigmoid()
    grouped = (scores + bias / 8).view(len(logits), 8, -1)
    chosen = top(grouped.topk(2).values.sum(-1), groups)
    is_out = torch.ones(len(logits), 8, dtype=torch.bool).scatter(1, chosen, False)
    experts = top(grouped.masked_fill(is_out[..., None], float(fill)).flatten(1), 6)
    weights = scores.gather(1, experts)
    return weights / weights.sum(-1, keepdim=True), experts


def unpaired(fill, logits, bias):
    weights, experts = route(lowest_first, fill, logits, bias)
    return weights.flip(1), experts


def oracle_of(folder, text, shape, dtype):
    (folder / "op.py").write_text(text)
    operator = read_operator(folder / "op.py")
    problem = operator.problem(shape, dtype)
    return Oracle(operator, problem, Inputs(problem, operator=operator, device="cpu").reader(1))


def results_of(kernel, rows):
    pairs = zip(rows.inputs, rows.problem.inputs, strict=True)
    given = (stored_as(values, x.dtype).reshape(x.shape) for values, x in pairs)
    return [result.reshape(-1) for result in kernel(*given)]


def failures(oracle, kernels, classes):
    """The names of the kernels that fail on the timed inputs, or on one of the hard `classes`."""
    hard = (x for x in oracle.operator.hard if x.name in classes)
    found = set()
    for rows in (
        oracle.rows(range(oracle.problem.rows)),
        *(r for x in hard for r in hard_rows(oracle, x)),
    ):
        expected = oracle.expect(rows)
        for name, kernel in kernels.items():
            if not oracle.judge(rows, expected, results_of(kernel, rows)).ok:
                found.add(name)
    return found


@pytest.mark.parametrize(
    ("ordered", "fill", "dtype"),
    [
        (True, "0", "float32"),
        (True, "-inf", "bfloat16"),
        (False, "-inf", "float32"),
        (False, "0", "bfloat16"),
    ],
)
def test_any_tie_break_passes_and_any_order_only_if_the_reference_has_none(
    tmp_path, ordered, fill, dtype
):
    oracle = oracle_of(tmp_path, ROUTER % {"ordered": ordered, "fill": fill}, (256, 64), dtype)
    tops = lowest_first, highest_first, by_index, torchs_own, repeating
    kernels = {top.__name__: partial(route, top, fill) for top in tops}
    kernels["no groups"] = partial(route, lowest_first, fill, groups=8)
    kernels["unpaired"] = partial(unpaired, fill)
    wrong = {"repeating", "no groups", "unpaired"} | (
        {"by_index", "torchs_own"} if ordered else set()
    )
    assert failures(oracle, kernels, ("tied", "zero", "tiny", "negative")) == wrong
    assert not blind_spots(oracle).cannot_tell


def test_stored_limits_pass_any_order_and_no_weight_from_outside_its_row(tmp_path):
    oracle = oracle_of(tmp_path, ROUTER % {"ordered": False, "fill": 0}, (16, 64), "float32")
    results = results_of(partial(route, by_index, 0), oracle.rows(range(1)))
    (finding,) = oracle.verify([results], with_accuracy=True)
    assert finding.ok and finding.accuracy.error < 1e-6

    def passes(place, got):
        limits = oracle.expect_at(place, range(len(got))).on_the_host().limits()
        return judge_limits(oracle.problem.results[place], 0, on_the_host(got), *limits).ok

    assert passes(0, results[0]) and passes(1, results[1]) and not passes(0, results[0] * 1.01)


def test_rows_that_are_gathered_by_unordered_indices_follow_them(tmp_path):
    def kept(top, x):
        indices = top(x.sum(-1), 5)
        return x.gather(1, indices[..., None].expand(-1, -1, 4)), indices

    text = """
def inputs(M, N): return {"x": (M, N, 4)}
def torch_form(x):
    indices = x.sum(-1).topk(5, sorted=False).indices
    return x.gather(1, indices[..., None].expand(-1, -1, 4)), indices
"""
    kernels = {top.__name__: partial(kept, top) for top in (by_index, torchs_own)}
    kernels["unpaired"] = lambda x: (kept(by_index, x)[0], kept(lowest_first, x)[1])
    assert failures(oracle_of(tmp_path, text, (8, 20), "float32"), kernels, ()) == {"unpaired"}


@pytest.mark.parametrize(
    ("returned", "is_any_order_right"),
    [
        ("v.flatten(), i", True),
        ("v, i, v.sum(1), torch.bincount(i.flatten(), minlength=64)", True),
        ("v, i, *top(-x)", True),
        ("i, 2 * x[:, :6]", True),
        ("v, i.to(torch.uint32)", True),
        ("v.to(torch.float8_e4m3fn), i", True),
        ("v, i + 64", False),
        ("v.T.contiguous(), i", False),
    ],
)
def test_torchs_own_order_passes_whatever_becomes_of_the_picks(
    tmp_path, returned, is_any_order_right
):
    text = f"""
import torch
def inputs(M, N): return {{"x": (M, N)}}
def results(top, x):
    v, i = top(x)
    return {returned}
def torch_form(x): return results(lambda x: x.topk(6, sorted=False), x)
"""
    exec(text, names := {})

    def kernel(top):
        return partial(names["results"], lambda x: (x.gather(1, i := top(x, 6)), i))

    kernels = {top.__name__: kernel(top) for top in (torchs_own, by_index)}
    kernels["least"] = kernel(lambda x, k: torchs_own(-x, k))
    wrong = {"least"} if is_any_order_right else {"least", "by_index"}
    assert failures(oracle_of(tmp_path, text, (32, 64), "float32"), kernels, ()) == wrong


@pytest.mark.usefixtures("short_protocol")
@pytest.mark.parametrize("has_reference", [True, False])
def test_bench_takes_unordered_picks_in_any_order(has_reference):
    torch.manual_seed(0)
    own = partial(route, torchs_own, 0)
    variants = {"mine": partial(route, by_index, 0), "unpaired": partial(unpaired, 0), "torch": own}
    result = bench(
        variants, torch.randn(64, 64), torch.randn(64), reference=own if has_reference else None
    )
    assert [text.partition(":")[0] for text in result.failures] == ["unpaired"]


@pytest.mark.usefixtures("short_protocol")
def test_bench_still_fails_a_router_that_keeps_its_first_bias():
    torch.manual_seed(0)
    logits, bias = torch.randn(64, 64), torch.randn(64)
    variants = {
        "stale": lambda x, _: route(by_index, 0, x, bias),
        "torch": partial(route, torchs_own, 0),
    }
    (failure,) = bench(variants, logits, bias).failures
    assert failure.startswith("stale") and "rearranged" in failure


def test_two_steps_that_follow_one_scale_do_not_hide_each_other(tmp_path):
    def quantize(step, x):
        scale = (x.amax(-1, True) - x.amin(-1, True)) * (1 / 255)
        zero = (-x.amin(-1, True) / scale).round()
        return (step(x * (1 / scale)) + zero).clamp(0, 255).byte(), scale, zero.int()

    kernels = {step.__name__: partial(quantize, step) for step in (torch.round, torch.trunc)}
    oracle = oracle_of(tmp_path, QUANTIZER, (1024, 300), "float32")
    assert failures(oracle, kernels, ("tied",)) == {"trunc"}
