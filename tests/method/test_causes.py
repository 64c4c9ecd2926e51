"""`why` names a cause only where its measured time accounts for the gap."""

import pytest

from kernelstudy.method.causes import Side, why
from kernelstudy.model.records import Breakdown, Kernel, Resources


def kernels(*each):
    return tuple(Kernel(*one) for one in each)


def cpu(time_us, *operators, probed_us=None, fresh_bytes=0, faults_us=0, copies_us=0):
    probed_us = probed_us or time_us
    outside_us = max(0, probed_us - sum(one[2] for one in operators))
    figures = probed_us, fresh_bytes, faults_us, copies_us, outside_us
    return Side("a", time_us, Breakdown(*figures, kernels(*operators)))


def gpu(time_us, *launched, **on_the_host):
    return Side("a", time_us, Breakdown(time_us, 0, 0, **on_the_host), kernels(*launched))


def taking(blocks=4096, registers=32, local_bytes=0):
    return Resources(blocks, 128, min(1, blocks / 132), registers, 0, 0.5, local_bytes)


ON_A_CPU, ON_A_GPU = cpu(100, ("aten::exp", 1, 95)), gpu(100, ("fused", 1, 98, taking()))


@pytest.mark.parametrize(
    ("slow", "fact"),
    [
        (cpu(400, ("aten::mul", 6, 330), ("aten::tanh", 1, 60)), "7 torch operators"),
        (cpu(400, ("aten::mul", 7, 390), fresh_bytes=3 << 20, faults_us=250), "3 MiB"),
        (cpu(400, ("aten::exp", 1, 390), copies_us=290), "290 us on copies"),
        (cpu(400, ("aten::sort", 1, 385), ("aten::add", 1, 5)), "aten::sort"),
        (cpu(400, ("aten::exp", 1, 100)), "75%"),
        (gpu(400, ("fused", 1, 100)), "idle for 75%"),
        (gpu(400, ("mul", 6, 330), ("tanh", 1, 60)), "7 kernels"),
        (gpu(400, ("Memcpy DtoD", 1, 290), ("fused", 1, 100)), "290 us on copies"),
        (gpu(400, ("fused", 1, 390), ("fill", 1, 2)), "390 us in fused"),
        (gpu(400, ("fused", 1, 100), waits=3, waits_us=250), "3 times"),
        (gpu(400, ("fused", 1, 100), allocating_us=250), "250 us allocating"),
        (gpu(400, ("small", 40, 100)), "40 kernels against 1"),
        (gpu(400, ("void k<4>(float*)", 1, 398, taking(blocks=16))), "k with 16 blocks"),
        (gpu(400, ("k", 1, 398, taking(blocks=1))), "k with 1 block against"),
        (gpu(400, ("k", 1, 398, taking(local_bytes=560))), "560 bytes"),
    ],
)
def test_the_cause_that_accounts_for_the_gap_is_named(slow, fact):
    assert fact in why(slow, ON_A_GPU if slow.kernels else ON_A_CPU)


@pytest.mark.parametrize(
    ("slow", "fast"),
    [
        (cpu(400), ON_A_CPU),  # a kernel of its own
        (cpu(400, fresh_bytes=4096, faults_us=1), ON_A_CPU),
        (cpu(400, ("aten::mm", 1, 390)), cpu(100)),  # the other does that work unseen
        (cpu(105, ("aten::exp", 1, 100)), ON_A_CPU),  # as by chance
        (cpu(400, ("aten::exp", 1, 100), probed_us=4000), ON_A_CPU),  # a preemption
        (gpu(400, ("spills", 1, 395), ("fill", 2, 3)), ON_A_GPU),
        (Side("a", 400), ON_A_GPU),
        (gpu(400, ("k", 1, 398, taking(blocks=100))), ON_A_GPU),  # a quarter cannot explain 4 times
        (gpu(400, ("k", 1, 398, taking(registers=255, local_bytes=160))), ON_A_GPU),
        (
            gpu(400, ("k", 1, 398, taking(blocks=16, local_bytes=560))),
            gpu(100, ("k", 1, 98, taking(blocks=16, local_bytes=500))),
        ),
    ],
)
def test_nothing_is_guessed(slow, fast):
    assert why(slow, fast) == ""


def test_a_wait_that_costs_little_is_not_blamed_for_an_idle_gpu():
    plain, waiting = gpu(400, ("k", 1, 100)), gpu(400, ("k", 1, 100), waits=1, waits_us=10)
    assert why(waiting, ON_A_GPU) == why(plain, ON_A_GPU)
