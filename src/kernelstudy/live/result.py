"""What `bench` returns."""

from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path

from kernelstudy.base.errors import storage_error
from kernelstudy.method.summary import Comparison
from kernelstudy.report import bench_output
from kernelstudy.report.formats.spreadsheet import Row, summary_rows
from kernelstudy.report.results import Results
from kernelstudy.store.run import Run, summarize


class BenchResult:
    summary: list[Row]  # the first variant over each of the others
    failures: tuple[str, ...]  # of variants that were wrong, or raised

    def __init__(self, run: Run, sources: Mapping[str, bytes]) -> None:
        self._results, self._sources = Results(run, summarize(run)), sources
        self.summary = list(summary_rows(run.plan, self._results.summary))
        faults = self._results.histories[0].faults()
        self.failures = tuple(f"{name}: {fault}" for name, fault in faults.items())

    def __repr__(self) -> str:
        return bench_output.text(self._results)

    def _repr_html_(self) -> str:
        return bench_output.html(self._results)

    def assert_faster(self) -> None:
        """Raise AssertionError unless the first variant is right, and faster than each other."""
        __tracebackhide__ = True
        self._assert("faster than", lambda row: row.verdict == "faster")

    def assert_not_slower(self) -> None:
        """Raise AssertionError if a variant is wrong, or the first is shown to be slower."""
        __tracebackhide__ = True
        self._assert("as fast as", lambda row: row.verdict != "slower")

    def _assert(self, wanted: str, holds: Callable[[Comparison], bool]) -> None:
        __tracebackhide__ = True  # pytest then shows the caller's line
        for row in (found.comparison for found in self._results.rows):
            if row.ratio is None or row.on_repeats:
                why = f"{row.numerator}/{row.denominator} cannot be judged"
            elif not holds(row):
                why = f"'{row.numerator}' is not shown to be {wanted} '{row.denominator}'"
            else:
                continue
            raise AssertionError(f"{why}.\n{self}")

    def save(self, folder: str | PathLike[str], *, values: bool = False) -> Path:
        """Write the run and its report, as `kernelstudy run --out folder` does. Returns the run.

        With `values`, it holds both ends of each argument and result, so that an audit can check
        the outputs again.
        """
        from kernelstudy.live.saving import save_run

        try:
            return save_run(self._results.run, self._sources, Path(folder), values)
        except OSError as error:
            raise storage_error(error) from None
