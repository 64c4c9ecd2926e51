"""The few rows of inputs and outputs that a run keeps."""

from collections.abc import Callable
from functools import partial

from kernelstudy.base.hashing import bytes_hash
from kernelstudy.model.dtypes import Array
from kernelstudy.model.records import Excerpt
from kernelstudy.model.study import Case
from kernelstudy.operators.oracle import ReadInput

WHOLE_OUTPUT_ELEMENTS = 1 << 23  # beyond this, a round's last block checks the edge rows
_ELEMENTWISE_ROWS = 256
_INPUT_ELEMENTS, _OUTPUT_ELEMENTS = 4200, 512


def edge_rows(case: Case) -> tuple[range, range]:
    """The first and the last row; for an elementwise operator, a stretch at each end."""
    op = case.operator
    total = op.row_count(case.shape)
    count = min(total, _ELEMENTWISE_ROWS if op.elementwise else 1)
    return range(count), range(total - count, total)


def input_spans(case: Case, index: int) -> tuple[range, range]:
    op = case.operator
    head, tail = (op.input_span(case.shape, index, rows) for rows in edge_rows(case))
    return head[:_INPUT_ELEMENTS], tail[-_INPUT_ELEMENTS:]


def output_spans(case: Case) -> tuple[range, range]:
    head, tail = (case.operator.output_span(case.shape, rows) for rows in edge_rows(case))
    return head[:_OUTPUT_ELEMENTS], tail[-_OUTPUT_ELEMENTS:]


def array_key(data: bytes) -> str:
    return bytes_hash(data)[:24]


def keep(
    read: Callable[[range], Array], spans: tuple[range, ...], arrays: dict[str, bytes]
) -> list[Excerpt]:
    """Add the spans' values to `arrays`, where equal ones are stored once."""
    excerpts = []
    for span in spans:
        data = read(span).tobytes()
        arrays[array_key(data)] = data
        excerpts.append(Excerpt(span.start, array_key(data)))
    return excerpts


def keep_inputs(case: Case, read: ReadInput, arrays: dict[str, bytes]) -> list[list[Excerpt]]:
    return [
        keep(partial(read, index), input_spans(case, index), arrays)
        for index in range(len(case.operator.operands))
    ]
