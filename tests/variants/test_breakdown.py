"""What a call on a CPU is seen to do. Only counts are asserted, and no time."""

import mmap

import pytest

import kernelstudy
from kernelstudy.variants.calls import breakdown

torch = pytest.importorskip("torch")


@pytest.fixture
def taken_apart(monkeypatch):
    monkeypatch.setattr(breakdown, "_EVENT_US", 1e9)  # however busy the machine is
    return lambda call: breakdown.break_down("cpu", lambda: call)


def test_outermost_operators_count_and_views_do_not_but_their_copies_do(taken_apart, capfd):
    x = torch.randn(8, 8)
    found = taken_apart(lambda: torch.nn.functional.linear(x[:4].exp().exp(), x).t().reshape(-1))
    counts = {operator.name: operator.launches for operator in found.operators}
    assert counts == {"aten::exp": 2, "aten::linear": 1, "aten::clone": 1} and found.copies_us
    assert capfd.readouterr().err == ""


def test_fresh_pages_are_counted(taken_apart):
    def touch():
        with mmap.mmap(-1, 200 * mmap.PAGESIZE) as pages:
            pages[:: mmap.PAGESIZE] = bytes(200)

    found = taken_apart(touch)
    assert 200 <= found.fresh_bytes / mmap.PAGESIZE < 400 and not found.operators


def test_bench_shows_the_operators_of_a_step_whose_state_it_puts_back(monkeypatch):
    monkeypatch.setattr(breakdown, "_EVENT_US", 1e9)
    total = torch.zeros(8)
    result = kernelstudy.bench({"step": lambda x: total.add_(x.tanh())}, torch.randn(8))
    assert "tanh" in result.differences() and not total.any()
