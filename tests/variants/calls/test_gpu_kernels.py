"""What a trace says of one call on a GPU. Its fields are those of torch 2.11 on an H200."""

import pytest

import kernelstudy
from kernelstudy.model.records import Breakdown, Kernel, Resources
from kernelstudy.variants.calls.gpu_kernels import read_call, with_local_bytes


def event(category, name, start_us, time_us, correlation, **fields):
    where = {"ph": "X", "cat": category, "name": name, "ts": start_us, "dur": time_us}
    return where | {"args": {"correlation": correlation, **fields}}


def host(*arguments):
    return event("cuda_runtime", *arguments)


def kernel(*arguments, blocks=264, occupancy=50):
    sizes = {"grid": [blocks, 1, 1], "block": [32, 4, 1], "blocks per SM": blocks / 132}
    taken = {"registers per thread": 40, "shared memory": 8, "est. achieved occupancy %": occupancy}
    return event("kernel", *arguments, **sizes, **taken)


def read(*events):
    primer = kernel("spin_kernel", -20, 1, 1), host("cudaDeviceSynchronize", -10, 10, 2)
    return read_call(Breakdown(1, 0, 0), [*primer, *events, {"ph": "M", "name": "process_name"}])


def test_a_kernel_has_its_longest_launchs_sizes_and_its_use_of_the_gpu_over_all():
    found = read(
        kernel("k", 0, 30, 3, blocks=66, occupancy=0),
        kernel("k", 30, 10, 4),
        event("gpu_memset", "Memset (Device)", 40, 1, 5),
    )
    resources = Resources(66, 128, 0.625, 40, 8, None)
    assert found.operators == (Kernel("k", 2, 40, resources), Kernel("Memset (Device)", 1, 1))


@pytest.mark.parametrize(("blocked_us", "idle_us"), [(90, 20), (5, 300)])
def test_a_wait_costs_the_idle_time_after_it_but_no_more_than_it_blocked(blocked_us, idle_us):
    found = read(
        kernel("k", 0, 100, 3),
        host("cudaStreamSynchronize", 101 - blocked_us, blocked_us, 4),
        kernel("k", 100 + idle_us, 100, 5),
        host("cudaDeviceSynchronize", 110 + idle_us, 100, 6),  # the timer's own
    )
    assert (found.waits, found.waits_us) == (1, min(blocked_us, idle_us))


def test_allocating_costs_only_while_the_gpu_is_idle():
    assert read(kernel("k", 0, 100, 3), host("cudaFree", 10, 150, 4)).allocating_us == 60


def test_spills_go_to_the_kernel_of_that_name_and_those_registers():
    found = read(kernel("void ns::row<4>(float*)", 0, 9, 3), kernel("other", 9, 1, 4)).operators
    known = {("_ZN2ns3rowILi4EEEvPf", 40): 64, ("_ZN2ns3rowILi8EEEvPf", 80): 512, ("o", 40): 8}
    assert [k.resources.local_bytes for k in with_local_bytes(found, known)] == [64, None]


@pytest.mark.cuda
@pytest.mark.parametrize("boundary", ["e2e", "native"])
def test_bench_sees_the_kernels_each_time_that_it_has_detached_the_profiler(boundary):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    variants = {"three": lambda x: x.exp().neg().neg(), "one": torch.exp}
    x = torch.randn(999, 1024, device="cuda")
    result = kernelstudy.bench(variants, x, boundary=boundary, profile=True)
    three, one = (result._results.histories[0].pilot.outcome(name).kernels for name in variants)
    assert [sum(k.launches for k in kernels) for kernels in (three, one)] == [3, 1]
    assert one[0].resources.registers > 0 and "occupancy" in result.differences()
