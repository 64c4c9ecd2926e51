"""What `bench` returns."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path

from kernelstudy.base.errors import InputError, storage_error
from kernelstudy.method.summary import Comparison
from kernelstudy.report import bench_output
from kernelstudy.report.formats.plain_text import table_lines
from kernelstudy.report.formats.spreadsheet import Row, summary_rows
from kernelstudy.report.results import Results
from kernelstudy.report.tables.causes import differences
from kernelstudy.store.run import Run, summarize


class BenchResult:
    summary: list[Row]  # the first variant compared with each of the others
    failures: tuple[str, ...]  # a message for each variant that was wrong, or raised
    interrupted: bool  # Ctrl-C stopped the timing, so only the finished rounds are here

    def __init__(
        self, run: Run, sources: Mapping[str, bytes], against: Sequence[str], interrupted: bool
    ) -> None:
        """Summarize `run`. `against` names the variant that each case was checked against."""
        self._results, self._sources = Results(run, summarize(run)), sources
        self.interrupted = interrupted
        self._shown = bench_output.Shown(self._results, against, interrupted)
        self.summary = list(summary_rows(run.plan, self._results.summary))
        self.failures = tuple(
            ": ".join(filter(None, [history.case.problem.name, name, str(fault)]))
            for history in self._results.histories
            for name, fault in history.faults().items()
        )

    def __repr__(self) -> str:
        return bench_output.text(self._shown)

    def _repr_html_(self) -> str:
        return bench_output.html(self._shown)

    def differences(self) -> str:
        """Tables of each variant's operators, kernels and memory: the evidence behind `why`."""
        tables = differences(self._results, with_rates=False)  # the bytes of weights are unknown
        if not tables:
            return "No operator or kernel was seen. On CUDA, call bench with profile=True."
        return "\n\n".join("\n".join([found.title, *table_lines(found)]) for found in tables)

    def assert_faster(self) -> None:
        """Raise AssertionError unless the first variant is right, and faster than all others."""
        __tracebackhide__ = True
        self._assert("faster than", lambda row: row.verdict == "faster")

    def assert_not_slower(self) -> None:
        """Raise AssertionError if a variant is wrong, or the first is shown to be slower."""
        __tracebackhide__ = True
        self._assert("as fast as", lambda row: row.verdict != "slower")

    def _assert(self, wanted: str, holds: Callable[[Comparison], bool]) -> None:
        __tracebackhide__ = True  # pytest then shows the caller's line
        for row in (found.comparison for found in self._results.rows):
            if self.interrupted:
                why = "the measurement was interrupted"
            elif row.verdict == "timed":
                why = f"'{row.numerator}' was timed alone, and so is not compared with anything"
            elif row.ratio is None or row.on_repeats:
                why = f"{row.numerator}/{row.denominator} cannot be judged"
            elif not holds(row):
                why = f"'{row.numerator}' is not shown to be {wanted} '{row.denominator}'"
            else:
                continue
            raise AssertionError(f"{why}.\n{self}")

    def save(self, folder: str | PathLike[str], *, values: bool = False) -> Path:
        """Write the run and its report, as `kernelstudy run --out folder` does. Returns its path.

        With `values`, the run holds the first and last elements of each argument and result, so
        that an audit can check the outputs again.
        """
        from kernelstudy.live.results.saving import save_run

        if self.interrupted:
            raise InputError("bench: an interrupted result cannot pass an audit. Run it again.")
        try:
            values = values and self._results.plan.checked
            return save_run(self._results.run, self._sources, Path(folder), values)
        except OSError as error:
            raise storage_error(error) from None
