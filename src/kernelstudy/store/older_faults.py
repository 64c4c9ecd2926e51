"""Give the faults of older runs the fields that today's have, as a run is read."""

import re
from collections.abc import Iterable
from dataclasses import replace

from kernelstudy.model.records import Fault, Record


def add_mismatches(records: Iterable[Record]) -> None:
    """Set `Fault.mismatch` where a study stored the tensors only as text, such as "int8[3, 40]"."""
    for outcome in (o for record in records for case in record.cases for o in case.outcomes):
        if (fault := outcome.fault) and not fault.mismatch and _is_about_tensors(fault):
            got, wanted = (re.findall(r"\[.*?\]", text) for text in (fault.got, fault.exact))
            outcome.fault = replace(fault, mismatch="dtype" if got and got == wanted else "shape")


def _is_about_tensors(fault: Fault) -> bool:
    """Not so a wrong value, which has a place, or a wrong distribution, which has no `got`."""
    return fault.cause == "wrong" and bool(fault.got) and not fault.tensor and fault.index is None
