"""Store the values that an audit needs to repeat a check without running any kernel.

These are the first and last elements of each input and result (*excerpts*, or *stretches*), and
whole results while `keep_mb` has room. A run records which elements it kept, so the sizes here may
change in any release.
"""

from collections.abc import Sequence

from kernelstudy.base.files import write_bytes
from kernelstudy.base.hashing import array_hash, array_key
from kernelstudy.engine.trial import Trial
from kernelstudy.method.judging import Expected
from kernelstudy.model.dtypes import Array, on_the_host
from kernelstudy.model.problem import Problem, Read
from kernelstudy.model.records import OUTPUTS, Excerpt, Limits, Outcome, Stretch
from kernelstudy.oracle.exact import Oracle

_EDGE_ELEMENTS, _INPUT_ELEMENTS, _RESULT_ELEMENTS = 256, 1024, 512


def edge_rows(problem: Problem) -> tuple[range, range]:
    """The first and the last rows: as many at each end as fit in 256 elements, and at least one."""
    count = min(problem.rows, max(1, _EDGE_ELEMENTS // problem.row_width))
    return range(count), range(problem.rows - count, problem.rows)


def stretches(problem: Problem) -> list[tuple[int, range]]:
    """The (result index, span) pairs to store: up to 512 elements at each end of each result."""
    head, tail = edge_rows(problem)
    return [
        (index, span)
        for index, result in enumerate(problem.results)
        for span in (
            (problem.span(result, head) or result.whole)[:_RESULT_ELEMENTS],
            (problem.span(result, tail) or result.whole)[-_RESULT_ELEMENTS:],
        )
    ]


def expected_stretches(oracle: Oracle) -> list[Expected]:
    """The exact values and bounds for each span that `stretches` lists, on the host.

    `oracle` must read the inputs that the protocol's seed gives.
    """
    problem = oracle.problem
    head, tail = edge_rows(problem)
    ends = [oracle.expect(oracle.rows(rows)) for rows in dict.fromkeys((head, tail))]
    return [
        end.part(span).on_the_host()
        if (end := ends[place % 2 % len(ends)][index]).span
        else oracle.expect_at(index, span).on_the_host()
        for place, (index, span) in enumerate(stretches(oracle.problem))
    ]


def keep_inputs(trial: Trial, read: Read) -> None:
    trial.record.kept_inputs = [
        [
            Excerpt(span.start, _keep(trial, read(index, span)))
            for span in (operand.whole[:_INPUT_ELEMENTS], operand.whole[-_INPUT_ELEMENTS:])
        ]
        for index, operand in enumerate(trial.problem.inputs)
    ]


def keep_stretches(trial: Trial, outcome: Outcome, read: Read) -> list[Array]:
    places = stretches(trial.problem)
    found = [on_the_host(read(index, span)) for index, span in places]
    pairs = zip(places, found, strict=True)
    outcome.kept = [Excerpt(span.start, _keep(trial, values)) for (_, span), values in pairs]
    return found


def keep_limits(trial: Trial, expected: Sequence[Expected], whole: Sequence[Array]) -> None:
    """Store the lowest and highest value that passes, for each result element that is kept.

    `expected` covers the spans that `stretches` lists. `whole` has a (low, high) array for each
    whole result, and is empty if no whole result will be kept.
    """
    kept = [
        Stretch(index, span.start, span.stop, *(_keep(trial, end) for end in one.limits()))
        for (index, span), one in zip(stretches(trial.problem), expected, strict=True)
    ]
    ends = [limits[side] for side in (0, 1) for limits in whole]
    digest = array_hash(*ends) if ends else ""
    trial.record.limits = Limits(kept, digest, whole_in_rounds=True)
    if ends:
        _write(trial, ends, f"{digest}.limits")


def has_room(trial: Trial) -> bool:
    """Whether one more set of whole results fits in `keep_mb`. `.limits` files do not count."""
    if trial.request.phase not in ("pilot", "reported"):
        return False
    folder, results = trial.request.workspace.evidence / OUTPUTS, trial.problem.results
    used_bytes = sum(file.stat().st_size for file in folder.glob("*.bin"))
    held = (trial.worker.outputs or {}).items()
    used_bytes += sum(len(data) for name, data in held if name.endswith(".bin"))
    room_bytes = (trial.protocol.keep_mb << 20) - used_bytes
    return room_bytes > 0 and sum(x.size_bytes for x in results) <= room_bytes


def keep_whole(trial: Trial, results: Sequence[Array], digest: str) -> None:
    if has_room(trial):
        _write(trial, results, f"{digest}.bin")


def _keep(trial: Trial, values: Array) -> str:
    data = values.tobytes()
    trial.arrays[array_key(data)] = data
    return array_key(data)


def _write(trial: Trial, arrays: Sequence[Array], name: str) -> None:
    file = trial.request.workspace.evidence / OUTPUTS / name
    held = trial.worker.outputs
    if not file.exists() and name not in (held or ()):
        data = b"".join(on_the_host(array).view("uint8").data for array in arrays)
        if held is None:
            write_bytes(file, data)
        else:
            held[name] = data
