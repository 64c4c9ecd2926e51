"""`bench` treats equal callables alike, and leaves the caller's allocator and modules alone."""

import copy
import functools
import platform
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from kernelstudy import bench
from kernelstudy.engine.timing import rounds

pytestmark = pytest.mark.usefixtures("short_protocol")
PAGES = """
import resource, statistics
import numpy as np
import kernelstudy
from kernelstudy.devices import allocator
from kernelstudy.live.results import provenance

provenance.AUTO_LOOKS, provenance._SAMPLE_MS = [6], 0.02
paid = {1: [], 4: []}

def with_temporaries(count):
    def call(x):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        held = [b"x" * (1 << 20) for _ in range(count)]
        del held
        paid[count].append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before > 256)
        return x.sum(1)
    return call

def pays(count):
    return statistics.mode(paid[count][-20:])

one, four, x = with_temporaries(1), with_temporaries(4), np.random.rand(600, 1000)
before = allocator.thresholds()
kernelstudy.bench({"one": one, "four": four}, x, reference=lambda x: x.sum(1))
print(before is not None and allocator.thresholds() == before, pays(1), pays(4))
for _ in range(20):
    four(x)
print(pays(4))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="is about glibc")
def test_new_pages_cost_what_they_do_in_a_plain_loop_during_bench_and_after_it():
    done = subprocess.run([sys.executable, "-c", PAGES], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["True", "False", "True", "True"]


def test_every_callable_is_called_equally_often_in_the_blocks(monkeypatch):
    def counting(name):
        return lambda x: (calls.update([name] * len(visiting)), 2 * x)[1]

    def counted(visit):
        def wrapper(*arguments):
            visiting.append(True)
            visit(*arguments)
            visiting.clear()

        return wrapper

    calls, visiting = Counter(), []
    for name in "_visit", "_visit_shadow":
        monkeypatch.setattr(rounds._Round, name, counted(getattr(rounds._Round, name)))
    monkeypatch.setattr(rounds.schedule, "calls_for", lambda *_: 3)
    bench({name: counting(name) for name in "abc"}, np.random.default_rng(0).random(64))
    assert calls["a"] > 0 and max(calls.values()) < 1.1 * min(calls[name] for name in "abc")


def in_a_list(module):
    held = [{"module": module}]
    return lambda x: held[0]["module"](x)


@pytest.mark.parametrize("wrap", [lambda m: m, functools.partial, in_a_list])
def test_a_module_is_timed_on_copies_of_its_weights_and_keeps_its_own(wrap):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    first = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8))
    second, state, addresses = copy.deepcopy(first), copy.deepcopy(first.state_dict()), Counter()
    weight, own = first[0].weight, first[0].weight.data_ptr()
    first.register_forward_hook(lambda *_: addresses.update([weight.data_ptr()]))
    assert not bench({"first": wrap(first), "second": second.forward}, torch.randn(32, 8)).failures
    assert len(addresses) > 2 and addresses[own] < addresses.total() / 4
    assert first[0].weight is weight and weight.data_ptr() == own
    for module in first, second:
        assert all(torch.equal(value, state[name]) for name, value in module.state_dict().items())


def test_a_module_may_return_a_buffer_that_it_fills():
    torch = pytest.importorskip("torch")

    class Doubles(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("out", torch.zeros(8, 8))

        def forward(self, x):
            return torch.add(x, x, out=self.out)

    assert not bench({"new": Doubles(), "old": lambda x: 2 * x}, torch.randn(8, 8)).failures


def test_a_closures_tensor_moves_too_and_keeps_its_values():
    torch = pytest.importorskip("torch")
    x, seen = torch.randn(64, 64), set()
    own, values = x.data_ptr(), x.clone()

    def watched():
        seen.add(x.data_ptr())
        return x + x

    assert not bench({"a": watched, "b": lambda: 2 * x}).failures
    assert len(seen) > 2 and x.data_ptr() == own and torch.equal(x, values)


@pytest.mark.parametrize(("is_shared", "margin"), [(True, 0.02), (False, 0.1)])
def test_arrays_that_cannot_move_widen_the_margin_unless_they_are_shared(is_shared, margin):
    w = np.random.default_rng(0).random((300, 300))
    other = w if is_shared else w.copy()
    result = bench({"a": lambda x: w @ x, "b": lambda x: other @ x}, w[0].copy())
    assert result._results.plan.protocol.margin == margin
