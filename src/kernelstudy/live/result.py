"""What `bench` returns."""

from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path

from kernelstudy.audit.auditing import audit_run
from kernelstudy.base.errors import storage_error
from kernelstudy.base.files import write_bytes, write_json
from kernelstudy.method.summary import Comparison
from kernelstudy.report import brief
from kernelstudy.report.results import Results
from kernelstudy.report.spreadsheet import Row, summary_rows
from kernelstudy.store.folder import (
    IGNORE,
    IGNORE_ALL,
    PROVENANCE,
    SOURCES,
    RunFolder,
    record_name,
)
from kernelstudy.store.run import Run, summarize
from kernelstudy.store.seal import seal


class BenchResult:
    summary: list[Row]  # the first variant over each of the others
    failures: tuple[str, ...]  # of variants that were wrong, or raised

    def __init__(self, run: Run, sources: Mapping[str, bytes]) -> None:
        self._results, self._sources = Results(run, summarize(run)), sources
        self.summary = list(summary_rows(run.plan, self._results.summary))
        faults = self._results.histories[0].faults()
        self.failures = tuple(f"{name}: {fault}" for name, fault in faults.items())

    def __repr__(self) -> str:
        return brief.text(self._results)

    def _repr_html_(self) -> str:
        return brief.html(self._results)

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

    def save(self, folder: str | PathLike[str]) -> Path:
        """Write the run and its report, as `kernelstudy run --out folder` does. Returns the run."""
        from kernelstudy.report.render import write_report

        run = self._results.run
        place = Path(run.plan.name, run.provenance.run)
        path = Path(folder, "provenance", place).absolute()
        try:
            write_bytes(path / IGNORE, IGNORE_ALL)
            write_json(path / PROVENANCE, run.provenance)
            for name, data in self._sources.items():
                write_bytes(path / SOURCES / name, data)
            for record in run.records[0]:
                write_json(path / record_name(record.phase, 0, record.round), record)
            seal(RunFolder(path))
            write_report(audit_run(path), Path(folder, "reports", place))
        except OSError as error:
            raise storage_error(error) from None
        return path
