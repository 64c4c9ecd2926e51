import gc
import os
import random
import threading

import numpy as np
import pytest

from kernelstudy import bench
from kernelstudy.base.locks import holding, machine_lock

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("short_protocol")


def state():
    return (
        random.getstate(),
        np.random.get_state()[1].tobytes(),
        np.random.get_state()[2],
        torch.get_rng_state().numpy().tobytes(),
        torch.get_num_threads(),
        os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None,
        gc.isenabled(),
        gc.get_freeze_count(),
        dict(os.environ),
        threading.active_count(),
        np.float32(1e-40) * np.float32(1) > 0,
    )


def meddler(x):
    random.random(), np.random.rand(), torch.rand(1)
    torch.set_flush_denormal(True)
    return x + 1


@pytest.mark.parametrize("collects", [True, False])
def test_the_process_and_its_folder_are_left_as_they_were(tmp_path, monkeypatch, collects):
    monkeypatch.chdir(tmp_path)
    x = torch.randn(8, 8)
    (gc.enable if collects else gc.disable)()
    try:
        before = state()
        assert not bench({"a": meddler, "b": lambda x: x + 1}, x).failures
        assert state() == before
    finally:
        gc.enable()
    assert not list(tmp_path.iterdir())


def test_an_early_interrupt_passes_through_and_frees_the_machine():
    calls = iter(range(15))

    def interrupted(x):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return meddler(x)

    x = torch.randn(8, 8)
    before = state()
    with pytest.raises(KeyboardInterrupt):
        bench({"a": interrupted, "b": lambda x: x + 1}, x)
    assert state() == before
    with holding(machine_lock(), on_wait=pytest.fail):
        pass


def test_it_takes_turns_with_other_measurements():
    waited = []

    def probing(x):
        if not waited:
            with pytest.raises(BlockingIOError), holding(machine_lock(), on_wait=refuse):
                pass
            waited.append(True)
        return x + 1

    def refuse():
        raise BlockingIOError

    assert not bench({"a": probing, "b": lambda x: x + 1}, torch.ones(8).cumsum(0)).failures
    assert waited


def table_of(library):
    values = np.random.default_rng(0).standard_normal((32, 16), np.float32)
    if library == "mlx":
        return pytest.importorskip("mlx.core").array(values), values
    if library == "parameter":
        return torch.nn.Parameter(torch.tensor(values), requires_grad=False), values
    return (torch.from_numpy if library == "torch" else np.asarray)(values.copy()), values


@pytest.mark.parametrize("library", ["numpy", "torch", "parameter", "mlx"])
@pytest.mark.parametrize("with_reference", [True, False])
def test_a_returned_view_of_the_callers_memory_is_never_written(library, with_reference):
    table, values = table_of(library)
    variants = {"view": lambda x: (table[:8], 2 * x), "copy": lambda x: (table[:8] + 0, x + x)}
    result = bench(variants, table[8:], reference=variants["view"] if with_reference else None)
    assert not result.failures
    assert np.array_equal(np.array(table.tolist()), values)


def test_an_unwritten_element_does_not_inherit_the_right_answer():
    def misses_one(x):
        out = np.empty_like(x)
        np.multiply(x.ravel()[:-1], 2, out=out.ravel()[:-1])
        return out

    x = np.random.default_rng(0).standard_normal((8, 16), np.float32)
    result = bench(
        {"old": lambda x: 2 * x, "new": misses_one, "ref": lambda x: x + x}, x, vary=False
    )
    assert [row.verdict == "failed" for row in result.summary] == [True, False]


@pytest.mark.parametrize(
    "change",
    [
        lambda: torch.set_num_threads(3),
        lambda: torch.set_grad_enabled(False),
        lambda: torch.set_float32_matmul_precision("high"),
        lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
        lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
        lambda: setattr(torch.backends.cudnn, "allow_tf32", False),
        lambda: setattr(torch.backends.cudnn.conv, "fp32_precision", "ieee"),
    ],
)
def test_a_setting_stays_with_the_variant_that_changes_it(change):
    def flags():
        backends = torch.backends
        precisions = backends.cuda.matmul.fp32_precision, backends.cudnn.conv.fp32_precision
        return torch.get_num_threads(), torch.is_grad_enabled(), *precisions

    def changes(x):
        change()
        changed.add(flags())
        return x + 1

    def watches(x):
        seen.add(flags())
        return x + 1

    before, changed, seen = flags(), set(), set()
    assert not bench({"a": changes, "b": watches}, torch.randn(8, 8)).failures
    assert seen == {before} != changed and flags() == before
    assert torch.get_float32_matmul_precision() == "highest" and torch.backends.cudnn.allow_tf32


def test_a_variants_working_folder_and_default_device_reach_nobody_else(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    seen = set()

    def moving(x):
        os.chdir(tmp_path.parent)
        torch.set_default_device("meta")
        return x + 1

    def staying(x):
        seen.add((os.getcwd(), torch.empty(0).device.type))
        return x + 1

    x = torch.randn(8, 8)
    try:
        assert not bench({"a": moving, "b": staying}, x).failures
        staying(x)
        assert seen == {(str(tmp_path), "cpu")}
        assert not torch.overrides.has_torch_function((x,))  # no mode is left to slow each call
    finally:
        torch.set_default_device(None)
