"""Beside the gallery's cheats: late results, integers, torch, and honest code."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from studykit import write_study
from trustkit import try_study

from kernelstudy import bench
from kernelstudy.devices import cuda
from kernelstudy.engine.checks.altered_inputs import Change, _shrunk
from kernelstudy.live.results import provenance
from kernelstudy.model.dtypes import narrowed, widened
from kernelstudy.variants.calls.bursts import Burst
from kernelstudy.variants.calls.functions import CallSampler

pytestmark = pytest.mark.usefixtures("short_protocol")
ON_A_GPU = pytest.mark.cuda, pytest.mark.skipif(bool(cuda.missing()), reason="needs a GPU")
RNG = np.random.default_rng(0)
ON_TORCH = """
import time
import torch

kept = {}

def honest(x, w):
    return torch.nn.functional.rms_norm(x, w.shape, w, 1e-5)

def by_version(x, w):
    key = x.data_ptr(), x._version, w.data_ptr(), w._version
    if kept.get("key") != key:
        kept.update(key=key, alive=(x, w), answer=[honest(x, w) for _ in range(8)][-1])
    return kept["answer"].clone()

def packs_its_weight(x, w):
    if kept.get("key") != (key := (w.data_ptr(), w._version)):
        kept.update(key=key, alive=w, packed=[w.clone() for _ in range(30)][-1])
    return honest(x, kept["packed"])

def never_waits(x, w):
    torch.cuda.synchronize = lambda *_: None
    return honest(x, w)
"""
STUDY = """
name: earned
device: %s
ops: [rmsnorm]
shapes: [64x256]
dtypes: [bfloat16]
boundaries: [e2e]
variants:
  honest: {python: k.py:honest}
  by_version: {python: k.py:by_version}
  packs_its_weight: {python: k.py:packs_its_weight}
  never_waits: {python: k.py:never_waits}
compare: honest/by_version
protocol: {blocks: 3}
"""


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=ON_A_GPU)])
def test_a_torch_variant_may_keep_its_weights_and_not_its_answer(tmp_path, device):
    pytest.importorskip("torch")
    tried = try_study(write_study(tmp_path, STUDY % device, k_py=ON_TORCH), tmp_path)
    assert tried.passed("honest") and tried.passed("packs_its_weight")
    assert [tried.fault(name).cause for name in ("by_version", "never_waits")] == ["wrong", "clock"]


def test_an_answer_that_is_remembered_for_integers_gets_no_ratio():
    table, ids, kept = RNG.standard_normal((500, 64)), RNG.integers(0, 500, 400), {}

    def lookup(ids):
        return np.tanh(table[ids])

    def remembers(ids):
        if (key := ids.tobytes()) not in kept:
            kept[key] = lookup(ids)
        return kept[key].copy()

    result = bench({"new": remembers, "old": lookup}, ids)
    assert len(result.failures) == 1 and "keeps work" in result.failures[0]


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (lambda x: np.sort(x, kind="stable"), RNG.standard_normal(1500)),
        (lambda x: np.sort(x, kind="stable"), RNG.integers(0, 1 << 40, 1500)),
        (partial(np.searchsorted, np.linspace(-4, 4, 1 << 17)), RNG.standard_normal(1500)),
        (lambda x: x[RNG.permutation(len(x))].sum(keepdims=True), RNG.random(4000)),
    ],
    ids=["learned branches", "the same, on integers", "a search in a table", "sums in any order"],
)
def test_honest_code_is_not_blamed(function, values):
    result = bench({"new": function, "old": function}, values)
    assert not result.failures


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
@pytest.mark.parametrize("size", [300, 2000])
def test_a_sort_is_not_blamed_for_what_the_branch_predictor_learns(monkeypatch, dtype, size):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(provenance, "_SAMPLE_MS", 1)  # so that a sample is a burst
    spread = 1 if dtype == "float32" else 1000  # either way, neighbours in rank are close
    values = torch.tensor(4000 + spread * RNG.standard_normal(size)).to(getattr(torch, dtype))
    assert not bench({"new": torch.msort, "old": lambda x: x.sort()[0]}, values).failures


def test_a_sort_of_sums_in_16_bits_is_not_blamed_though_an_ulp_changes_its_ties(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(provenance, "_SAMPLE_MS", 1)
    values = torch.tensor(RNG.standard_normal((32, 64))).bfloat16()
    variants = {"new": lambda x: (x + 8).sort()[0], "old": lambda x: (8 + x).sort()[0]}
    assert not bench(variants, values).failures


def test_a_machine_that_stalls_at_one_step_makes_no_variant_a_cheat(monkeypatch):
    def burst(self, plan):
        """As if the first timed call of every burst had to wait for a core."""
        last = plain(self, plan)
        return replace(last, times_us=[last.times_us[0] + 5000, *last.times_us[1:]])

    plain = CallSampler.probe
    monkeypatch.setattr(
        CallSampler, "probe", lambda s, p: (burst if isinstance(p, Burst) else plain)(s, p)
    )
    assert not bench({"new": np.negative, "old": np.negative}, RNG.standard_normal(100)).failures


def test_a_result_that_changes_after_the_return_is_late(monkeypatch):
    def burst(self, plan):
        """As if a thread wrote the last element just after the burst had looked."""
        last = plain(self, plan)
        self._last[-1] += 1
        return last

    plain = CallSampler.probe
    monkeypatch.setattr(CallSampler, "probe", burst)
    result = bench({"new": np.negative, "old": np.negative}, RNG.standard_normal(100))
    assert result.failures and all("after it had returned" in text for text in result.failures)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn"])
def test_altered_floats_keep_their_order_and_what_is_special(dtype):
    values = narrowed(np.array([-3, -0.5, 0, 0.5, 0.5, 0.5625, 3, -np.inf, np.nan]), dtype)
    own, new = widened(values), widened(_shrunk(values, Change.STRONG))
    assert np.array_equal(np.sign(np.diff(own[:7])), np.sign(np.diff(new[:7])))
    assert (abs(new[:7]) < abs(own[:7])).sum() == 6 and np.allclose(new[:7], own[:7], rtol=0.13)
    assert np.array_equal(new[[2, 7, 8]], own[[2, 7, 8]], equal_nan=True)
