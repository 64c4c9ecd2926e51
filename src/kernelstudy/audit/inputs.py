"""Generate a case's inputs again, and check that the run stored the same values.

An input that a user's own operator makes is not compared, since an audit runs no user's code.
"""

from collections.abc import Mapping
from functools import partial

from kernelstudy import problems
from kernelstudy.base.errors import EvidenceError
from kernelstudy.base.hashing import array_key
from kernelstudy.method.checksum import input_digest
from kernelstudy.model.problem import Operand, Problem, Read
from kernelstudy.model.records import CaseRecord
from kernelstudy.model.study import Case, Study
from kernelstudy.oracle.inputs import Inputs
from kernelstudy.store.folder import SOURCES
from kernelstudy.store.run import Run

_MAX_ROW_ELEMENTS = 1 << 28  # a forged plan must not make the oracle exhaust memory
# A cache of the hashes of random inputs, keyed by the seed and all else that decides their values.
# Many cases and runs have the same inputs, and hashing them is about half of an audit's work.
_seeded_digests: dict[object, str] = {}


def planned_inputs(run: Run, case: Case) -> Read:
    problem = case.problem
    row_elements = sum(len(problem.span(operand, range(1))) for operand in problem.inputs)
    if problems.without_file(problem) and row_elements > _MAX_ROW_ELEMENTS:
        raise EvidenceError("is too wide to audit")
    inputs = Inputs(problem, run.folder.path / SOURCES, rule=run.plan.rules.generator)
    try:
        sizes = {index: values.size for index, values in inputs.given.items()}
    except ValueError as error:
        raise EvidenceError(f"an input under {SOURCES}/ is unreadable: {error}") from None
    if any(problem.inputs[index].size != size for index, size in sizes.items()):
        raise EvidenceError(f"an input's file under {SOURCES}/ has another size")
    return inputs.reader(run.plan.protocol.seed)


def check_inputs(
    problem: Problem, pilot: CaseRecord, stored: Mapping[str, bytes], read: Read, plan: Study
) -> None:
    """Check the stored slices of each input, and its whole hash, against regenerated values."""
    if not len(pilot.kept_inputs) == len(pilot.inputs) == len(problem.inputs):
        raise EvidenceError("its inputs are not the planned ones")
    for index, (operand, excerpts) in enumerate(
        zip(problem.inputs, pilot.kept_inputs, strict=True)
    ):
        if not excerpts or not all(excerpt.data in stored for excerpt in excerpts):
            raise EvidenceError("its input rows are missing")
        if operand.source.kind == "operator":
            continue
        for excerpt in excerpts:
            span = operand.whole[excerpt.start :][: len(stored[excerpt.data]) // operand.itemsize]
            if array_key(read(index, span).tobytes()) != excerpt.data:
                raise EvidenceError("its inputs are not the planned ones")
        if pilot.inputs[index] != _digest(plan, index, operand, read):
            raise EvidenceError("its inputs are not the planned ones")


def _digest(plan: Study, index: int, operand: Operand, read: Read) -> str:
    compute = partial(input_digest, plan.rules.digest, operand, partial(read, index))
    if operand.source.kind == "file":
        return compute()
    rules = plan.rules.digest, plan.rules.generator
    key = rules, plan.protocol.seed, index, operand.source, operand.dtype, operand.size
    if key not in _seeded_digests:
        _seeded_digests[key] = compute()
    return _seeded_digests[key]
