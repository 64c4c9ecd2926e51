"""Cut a study's cases down to what an interpreter or a simulator can check."""

from dataclasses import replace

from kernelstudy.model.study import Case, Study, case_id
from kernelstudy.operators.definition import Shape

_ROWS, _ELEMENTS, _QUERIES, _KEYS = 4, 1 << 14, 64, 256


def shrunk(study: Study) -> Study:
    """Rows keep their width. Whatever else is cut keeps its remainder, and so its ragged edge."""
    cases = {}
    for case in study.cases:
        small = replace(case, shape=_shape(case), boundary="e2e")
        name = case_id(small.op, small.shape, small.dtype, small.boundary, small.threads)
        cases[name] = replace(small, id=name)
    return replace(study, cases=tuple(cases.values()))


def _cut(size: int, limit: int) -> int:
    return min(size, limit + size % limit)


def _shape(case: Case) -> Shape:
    if case.signature or case.files:  # nothing says how these could be cut
        return case.shape
    if case.op == "attention":
        _, heads, key_heads, queries, keys, *depths = case.shape
        keys, group = _cut(keys, _KEYS), min(heads // key_heads, 2)
        key_heads = min(key_heads, 2)
        return 1, group * key_heads, key_heads, min(_cut(queries, _QUERIES), keys), keys, *depths
    rows, width = case.shape
    return min(rows, _ROWS), _cut(width, _ELEMENTS) if case.operator.elementwise else width
