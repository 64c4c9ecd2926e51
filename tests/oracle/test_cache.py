"""Measured bounds are kept by their content, outside any run, up to a size."""

import os

import numpy as np
import pytest

from kernelstudy.oracle import cache
from kernelstudy.oracle.exact import Oracle
from kernelstudy.oracle.inputs import Inputs
from kernelstudy.oracle.measured import of_numpy
from kernelstudy.problems.files.reading import read_operator

SOURCE = """
from pathlib import Path
def inputs(N): return {"x": (N,)}
def reference(x): return x * float((Path(__file__).parent / "factor.txt").read_text())
"""


@pytest.fixture
def expect(tmp_path, monkeypatch):
    """Of an operator that is loaded anew each time. `measured` counts what was not cached."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_LEAST_S", 0)
    monkeypatch.setattr(cache, "_READ_BYTES_PER_S", np.inf)
    (tmp_path / "scaled.py").write_text(SOURCE)
    (tmp_path / "factor.txt").write_text("3")
    measure = of_numpy.measure

    def expect(key=1):
        operator = read_operator(tmp_path / "scaled.py")
        problem = operator.problem((1000,), "float32")
        oracle = Oracle(operator, problem, Inputs(problem).reader(key))
        return oracle.expect(oracle.rows(range(1)))[0]

    def counted(*given):
        expect.measured += 1
        return measure(*given)

    expect.measured = 0
    monkeypatch.setattr(of_numpy, "measure", counted)
    return expect


def test_the_same_content_is_measured_once(expect):
    first, again = expect(), expect()
    assert expect.measured == 1
    assert (first.exact == again.exact).all() and (first.bound == again.bound).all()
    assert cache.folder().stat().st_mode & 0o077 == 0


def test_an_entry_holds_the_bounds_and_not_the_exact_values(expect):
    first = expect()
    (entry,) = cache.folder().iterdir()
    assert first.bound.nbytes < entry.stat().st_size < first.exact.nbytes


def test_other_inputs_are_measured_anew(expect):
    assert (expect(1).exact != expect(2).exact).any() and expect.measured == 2


def test_a_change_to_what_the_file_only_reads_is_noticed(expect, tmp_path):
    before = expect()
    (tmp_path / "factor.txt").write_text("6")
    assert (expect().exact == 2 * before.exact).all()


def test_results_that_vary_are_measured_once_for_each_frozen_copy(expect, tmp_path, monkeypatch):
    def drift(calls):
        (tmp_path / "factor.txt").write_text(str(3 + calls * 1e-12))
        return expect()

    monkeypatch.setattr(cache, "_frozen", ())
    for copies, name in enumerate(("one", "another"), 1):
        (tmp_path / name).mkdir()
        for worker in range(3):
            cache.runs_from(tmp_path / name)
            drift(10 * copies + worker)
        assert expect.measured == copies


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: b"", bytes.swapcase])
def test_a_damaged_entry_is_measured_again(expect, damage):
    first = expect()
    (entry,) = cache.folder().iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert (expect().exact == first.exact).all() and expect.measured == 2


def test_a_cache_that_cannot_be_written_costs_only_time(expect, tmp_path):
    (tmp_path / "cache").write_text("a file, where the folder would go")
    assert (expect().exact == expect().exact).all() and expect.measured == 2


def test_the_entry_that_was_used_longest_ago_goes_first(expect, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 50_000)
    for key in range(30):
        expect(key)
        for entry in cache.folder().iterdir():  # a clock may be too coarse to order them
            os.utime(entry, (0, entry.stat().st_mtime - 1))
        expect(0)
    assert expect.measured == 30
    assert sum(entry.stat().st_size for entry in cache.folder().iterdir()) < 55_000
    expect(1)
    assert expect.measured == 31


@pytest.mark.parametrize(("memory_bytes", "measured"), [(1 << 20, 2), (100_000, 3)])
def test_in_memory_the_first_bounds_that_fit_are_kept(expect, monkeypatch, memory_bytes, measured):
    monkeypatch.setattr(cache, "_held", {})
    monkeypatch.setattr(cache, "usable_memory_bytes", lambda: memory_bytes)
    first, _, again, _ = expect(1), expect(2), expect(1), expect(2)
    assert expect.measured == measured and not cache.folder().exists()
    assert (first.exact == again.exact).all() and (first.bound == again.bound).all()
