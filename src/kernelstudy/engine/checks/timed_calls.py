"""Check what a round's timed calls write, around its timer.

Before each visit's timed calls, a seeded row of the inputs gets new values, and afterwards that
row of the results is read. The last block has new inputs throughout, and its whole results are
read. All of it meets the oracle when the round's timing is over.

Timed calls always see values as their source made them. So inputs that have a structure, such as
sorted keys, change as a whole to another draw, and those that the user gave never change.

Of a wide row, only the ends are changed and read. Every round then has the same inputs, so that
the oracle's work on them is done once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from kernelstudy.base.hashing import array_hash
from kernelstudy.devices.definition import Buffers
from kernelstudy.engine.checks import evidence
from kernelstudy.engine.checks.whole_results import (
    Answer,
    check_identical,
    judge_whole,
    keep_answer,
    keep_stretches,
)
from kernelstudy.engine.trial import Trial
from kernelstudy.method import seeded
from kernelstudy.method.copying import judge_copy
from kernelstudy.method.judging import Finding
from kernelstudy.model.dtypes import Array, on_the_host
from kernelstudy.model.problem import Read
from kernelstudy.model.records import Outcome
from kernelstudy.oracle.exact import Oracle, judge
from kernelstudy.variants.sampler import Sampler

_LONE_CALLS, _DEAR_SETS = 2, 3


@dataclass(frozen=True)
class _Probe:
    """Some rows that timed calls wrote, and how to make their inputs again."""

    outcome: Outcome
    rows: range
    values: str | None  # their key
    read: Read | None  # or the oracle's own
    results: list[Array]


class Probes:
    def __init__(self, trial: Trial, buffers: Buffers, key: str) -> None:
        key = f"{trial.protocol.seed}/wide" if trial.problem.has_wide_rows else key
        self._trial, self._buffers, self._key = trial, buffers, key
        self._row_count = len(evidence.edge_rows(trial.problem)[0])
        self._changes, self._last_block = 0, False
        self._rows, self._values = range(0), ""  # that were changed last, and their key
        self._seen: set[tuple[object, ...]] = set()
        self._probes: dict[object, list[_Probe]] = {}  # by the key of the other rows' inputs
        self._whole: list[Answer] = []
        self._stretches: list[tuple[Outcome, dict[tuple[int, range], Array]]] = []
        self._unchanged: dict[object, Answer] = {}  # the distinct stretches, where all is given
        self._fill(key)

    def _fill(self, key: object) -> None:
        self._trial.fill(self._buffers, key)
        self._current = self._probes.setdefault(key, [])

    def before(self, outcome: Outcome, step: object) -> None:
        """Between a visit's untimed call and its timed ones."""
        if self._last_block:
            return self._buffers.poison()
        trial, problem = self._trial, self._trial.problem
        self._values = f"{self._key}/{step}/{outcome.variant}"
        place = self._key if trial.inputs.are_dear else self._values
        start = seeded.draw(problem.rows - self._row_count + 1, place)
        self._rows, self._changes = range(start, start + self._row_count), self._changes + 1
        if trial.inputs.are_dear:  # so the same few take turns, in the same rows
            self._values = f"{trial.protocol.seed}/{self._changes % _DEAR_SETS}"
        if trial.inputs.have_structure:
            return self._fill(self._values)
        read = trial.inputs.reader(self._values)
        for index in range(len(problem.inputs)):
            for span in self._changed(index, self._rows):
                self._buffers.write(index, span.start, read(index, span))
        return None

    def _changed(self, index: int, rows: range) -> list[range]:
        """The spans of one input that get new values."""
        problem = self._trial.problem
        if problem.inputs[index].shared or index in self._trial.inputs.given:
            return []
        return problem.ends(problem.inputs[index], rows)

    def _reader(self, rows: range, key: str) -> Read:
        """Of the inputs in `rows`, once they have been given the values of `key`."""
        inputs = self._trial.inputs
        new, old = inputs.reader(key), inputs.reader(self._key)

        def read(index: int, span: range) -> Array:
            values = np.array(old(index, span))
            for part in self._changed(index, rows):
                values[part.start - span.start : part.stop - span.start] = new(index, part)
            return values

        return read if self._trial.problem.has_wide_rows and not inputs.have_structure else new

    def after(self, outcome: Outcome, sampler: Sampler) -> None:
        trial = self._trial
        if not self._last_block:
            if trial.inputs.drawn or trial.is_copy(outcome):
                self._read_rows(outcome, sampler, self._rows, self._values)
            else:
                places = evidence.stretches(trial.problem)
                found = _read(sampler, places)
                self._unchanged[outcome.variant, array_hash(*found)] = outcome, found
            return trial.end_visit(outcome, sampler, self._buffers)
        if evidence.is_whole_in_rounds(trial.problem):
            self._whole.append((outcome, trial.read(sampler)))
        else:
            for rows in evidence.edge_rows(trial.problem):
                self._read_rows(outcome, sampler, rows, None)
            places = evidence.stretches(trial.problem)
            self._stretches.append(
                (outcome, dict(zip(places, _read(sampler, places), strict=True)))
            )
        return trial.release(outcome, sampler, self._buffers)

    def call_singly(self, outcome: Outcome, sampler: Sampler) -> None:
        """One call that works would cover for all in its sample that do not."""
        with self._trial.attend(outcome):
            for call in range(_LONE_CALLS if outcome.calls > 1 else 0):
                self.before(outcome, f"lone{call}")
                sampler.sample(1)
                self.after(outcome, sampler)

    def begin_last_block(self) -> None:
        self._last_block = True
        self._fill(self._trial.protocol.seed)

    def _read_rows(self, outcome: Outcome, sampler: Sampler, rows: range, key: str | None) -> None:
        """Without a `key`, the rows hold the inputs of the protocol's seed."""
        trial, problem = self._trial, self._trial.problem
        places = [(at, s) for at, x in enumerate(problem.results) for s in problem.ends(x, rows)]
        results = _read(sampler, places)
        if trial.is_copy(outcome):  # its sources are not only this row's
            for (at, span), got in zip(places, results, strict=True):
                trial.judge(outcome, judge_copy(problem, self._buffers.read, at, span, got))
        # Whole results are not all held: a variant's answer to one probe is judged once.
        elif (known := (outcome.variant, key, rows, array_hash(*results))) not in self._seen:
            self._seen.add(known)
            read = self._reader(rows, key) if key else None
            self._current.append(_Probe(outcome, rows, key, read, results))

    def judge(self) -> None:
        trial = self._trial
        evidence.keep_inputs(trial, self._buffers.read)
        for key, probes in self._probes.items():  # the protocol's seed comes last
            oracle = trial.oracle(trial.inputs.reader(key))
            alike: dict[object, list[_Probe]] = {}
            for probe in probes:
                alike.setdefault((probe.values, probe.rows), []).append(probe)
            for group in alike.values():
                judged = _judge_of(oracle, group[0])
                for probe in group:
                    trial.judge(probe.outcome, judged(probe.results))
        expected = evidence.expected_stretches(oracle)
        for outcome, results in self._unchanged.values():
            trial.judge(outcome, judge(expected, results))
        for answer, digest in zip(
            self._whole, judge_whole(trial, oracle, self._whole), strict=True
        ):
            keep_answer(trial, expected, answer, digest)
        for outcome, found in self._stretches:
            outcome.output = ""
            keep_stretches(trial, expected, outcome, partial(_at, found))
        check_identical(trial, {outcome.variant: results for outcome, results in self._whole})
        self._whole.clear()


def _read(sampler: Sampler, places: Sequence[tuple[int, range]]) -> list[Array]:
    return [on_the_host(sampler.result(*place)) for place in places]


def _judge_of(oracle: Oracle, probe: _Probe) -> Callable[[Sequence[Array]], Finding]:
    if oracle.problem.has_wide_rows:
        name = probe.values or evidence.SEEDED
        return partial(judge, oracle.expect_ends(probe.rows, name, probe.read))
    rows = oracle.rows(probe.rows, probe.read)
    return partial(oracle.judge, rows, oracle.expect(rows))


def _at(found: dict[tuple[int, range], Array], index: int, span: range) -> Array:
    return found[index, span]
