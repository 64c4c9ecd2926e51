"""`Profile`, which `capture` returns: a table of where a step spends its time."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from kernelstudy.base.errors import InputError, suggest
from kernelstudy.base.frameworks.quiet_profiler import detach
from kernelstudy.profiling.entry import Entry
from kernelstudy.profiling.recorder import Recorder
from kernelstudy.profiling.replay.study_folder import MAX_TOP, Setting, write_folder
from kernelstudy.report.document import Table, names, numbers, prose, table
from kernelstudy.report.formats.page import escape, table_html
from kernelstudy.report.formats.plain_text import table_lines, wrapped
from kernelstudy.report.results import grouped
from kernelstudy.report.wording import clipped, counted, percent, significant

_SHOWN = 20


@dataclass(frozen=True, repr=False)
class Profile:
    """Where one step spends its time."""

    operators: list[Entry]  # longest first
    step_us: float
    device: str
    dtype: str  # the dtype in which most of the time is spent
    threads: int
    overhead: float | None = None  # how much longer the step took under the profiler, as a share

    def write_study(
        self,
        folder: str | PathLike[str],
        top: int = 5,
        only: str = "",
        values_from: Callable[[], object] | None = None,
    ) -> Path:
        """Write a study of the `top` slowest entries that can be replayed. Returns its path.

        With `only`, it takes just the entries whose names contain that text. `values_from` is a
        function that runs the step. With it, the study stores the model's own weights and data.
        """
        if not isinstance(top, int) or not 1 <= top <= MAX_TOP:
            raise InputError(f"top is {top!r}. Use a whole number from 1 to {MAX_TOP}.")
        entries = [entry for entry in self.operators if only in entry.name]
        if only and not entries:
            remedy = suggest(only, (entry.name for entry in self.operators))
            raise InputError(f"no entry has '{only}' in its name. {remedy}")
        if values_from is not None:
            entries = _with_values(entries, top, values_from)
        setting = Setting(self.device, self.dtype, self.threads, self.overhead is not None)
        with ExitStack() as stack:
            if setting.is_here and self.device == "cuda":
                stack.callback(detach)
            return write_folder(Path(folder), entries, setting, top)

    def __repr__(self) -> str:
        lines = (line for found in self._table() for line in table_lines(found))
        notes = (line for note in self._notes() for line in wrapped(note))
        return "\n".join([*wrapped(self._title()), *lines, *notes])

    def _repr_html_(self) -> str:
        notes = "".join(f"<li>{escape(note)}</li>" for note in self._notes())
        return f"{''.join(map(table_html, self._table()))}\n<ul>{notes}</ul>"

    def _title(self) -> str:
        where = "the GPU" if self.device == "cuda" else "the CPU"
        return f"The step takes {significant(self.step_us / 1e3)} ms on {where}, in {self.dtype}."

    def _table(self) -> list[Table]:
        rows = [
            [
                clipped(entry.name, 56),
                *(percent(entry.share), significant(entry.time_us), str(entry.calls)),
                " ".join([clipped(entry.shapes_text, 80), *self._other_dtypes(entry)]),
            ]
            for entry in self.operators[:_SHOWN]
        ]
        columns = [*names("entry"), *numbers("share", "time (us)", "calls"), *prose("shapes")]
        return table(self._title(), columns, rows)

    def _other_dtypes(self, entry: Entry) -> list[str]:
        others = dict.fromkeys(dtype for dtype in entry.dtypes if dtype not in (self.dtype, ""))
        return [f"({', '.join(others)})"] if others else []

    def _notes(self) -> list[str]:
        shown, rest = self.operators[:_SHOWN], self.operators[_SHOWN:]
        busy = sum(entry.share for entry in self.operators)
        replayable = sum(entry.share for entry in self.operators if not entry.obstacle)
        outside = "The GPU is idle" if self.device == "cuda" else "The CPU is between operators"
        notes = [
            f"{outside} for {max(0, 1 - busy):.0%} of the step. "
            f"Entries that can be replayed cover {replayable:.0%} of it."
        ]
        if rest:
            share = percent(sum(entry.share for entry in rest))
            notes.insert(0, f"Not shown: {counted(len(rest), 'more line')}, with {share} in all.")
        if self.overhead is None:
            notes.append("The step is the whole trace, with the profiler's own overhead.")
        else:
            notes.append(f"The step took {self.overhead:.0%} longer under the profiler.")
        blocked = grouped((entry for entry in shown if entry.obstacle), lambda e: e.obstacle)
        for obstacle, entries in blocked.items():
            listed = ", ".join(dict.fromkeys(clipped(entry.name, 56) for entry in entries))
            notes.append(f"Cannot be replayed, since {obstacle}: {listed}.")
        return notes


def _with_values(entries: list[Entry], top: int, step: Callable[[], object]) -> list[Entry]:
    """Run `step` again, to record the input values of the first `top` replayable entries.

    Returns those, and the entries that cannot be replayed, which the study lists as left out.
    """
    if not callable(step):
        raise InputError("values_from takes a function that runs the step: lambda: model(x).")
    wanted = [entry.key for entry in entries if not entry.obstacle][:top]
    recorder = Recorder(step, (), {}, wanted)
    try:
        recorder.record()
    finally:
        recorder.state.give_back()
    if missing := [key[0] for key in wanted if key not in recorder.recordings]:
        raise InputError(
            f"values_from makes no call of {missing[0]} with the profile's shapes and dtypes. "
            "Give it the step that was captured."
        )
    return [
        entry if entry.obstacle else replace(entry, recording=recorder.recordings[entry.key])
        for entry in entries
        if entry.obstacle or entry.key in wanted
    ]
