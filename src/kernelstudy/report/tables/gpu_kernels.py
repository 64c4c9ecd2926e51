"""Which GPU kernels each variant launches, and their shares of its time."""

from collections.abc import Sequence

from kernelstudy.model.records import Kernel, Resources
from kernelstudy.report.document import Table, names, numbers, prose, table
from kernelstudy.report.results import Results
from kernelstudy.report.wording import clipped

_NAMED, _NAME_CHARACTERS = 5, 48
_RESOURCES = ("blocks", "threads", "registers", "local (B)", "shared (B)", "occupancy")
_NOTE = (
    "From one untimed call under a profiler, with copies and fills. A share is of the time that "
    "the GPU spent in these kernels, so it leaves out the gaps between them. Further columns "
    "describe the first kernel."
)


def kernels_table(results: Results) -> list[Table]:
    rows = [
        [
            results.label(history.case) if len(results.cases) > 1 else "",
            *(o.variant, str(_launches(o.kernels))),
            *(shares_text(o.kernels), *_cells(o.kernels[0].resources)),
        ]
        for history in results.histories
        for o in history.pilot.outcomes
        if o.kernels and o.variant not in (*history.faults(), *results.copies(history.case))
    ]
    columns = [*names("case", "variant"), *numbers("launches"), *prose("kernels")]
    return table("GPU kernels in one call", [*columns, *numbers(*_RESOURCES)], rows, _NOTE)


def _cells(found: Resources | None) -> list[str]:
    if not found:
        return [""] * len(_RESOURCES)
    counts = found.blocks, found.threads, found.registers, found.local_bytes, found.shared_bytes
    occupancy = "" if found.occupancy is None else f"{found.occupancy:.0%}"
    return [*("" if count is None else str(count) for count in counts), occupancy]


def _launches(kernels: Sequence[Kernel]) -> int:
    return sum(kernel.launches for kernel in kernels)


def shares_text(kernels: Sequence[Kernel]) -> str:
    total_us = sum(kernel.time_us for kernel in kernels)

    def share(label: str, some: Sequence[Kernel]) -> str:
        return f"{label} {sum(k.time_us for k in some) / total_us:.0%}" if total_us > 0 else label

    parts = [share(_label(kernel), [kernel]) for kernel in kernels[:_NAMED]]
    if rest := kernels[_NAMED:]:
        parts.append(share(f"{len(rest)} more", rest))
    return ", ".join(parts)


def _label(kernel: Kernel) -> str:
    name = clipped(kernel.function.removeprefix("aten::"), _NAME_CHARACTERS)
    return f"{name} ×{kernel.launches}" if kernel.launches > 1 else name
