"""Check, outside the timer, the results that a round's timed calls wrote.

A round is several blocks, and in each block every variant gets one turn, a *visit*. Before a
visit's timed calls, a seeded row of the inputs gets new values, and afterwards that row of the
results is read. The last block has new inputs throughout, and its whole results are read. An answer
that has already passed the checks before the rounds (the *pilot*) is recognized by its checksum.
The oracle checks any other answer once the round's timing is over.

Timed calls must get valid inputs. So inputs whose rows depend on each other, such as sorted keys,
are replaced whole, and inputs that the user gave never change.

New values are called *dear* if they are slow to make or to check. Every round then cycles through
the same three sets of values, on which the pilot has checked each variant.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from kernelstudy.devices.definition import Buffers
from kernelstudy.engine.checks import evidence
from kernelstudy.engine.checks.whole_results import (
    Answer,
    check_identical,
    judge_whole,
    keep_answer,
)
from kernelstudy.engine.trial import Trial
from kernelstudy.method import seeded
from kernelstudy.method.checksum import checksum
from kernelstudy.method.copying import judge_copy
from kernelstudy.model.dtypes import Array, on_the_host
from kernelstudy.model.records import TIMED, Outcome
from kernelstudy.oracle.exact import judge
from kernelstudy.variants.sampler import Sampler

_LONE_CALLS, _DEAR_SETS = 2, 3
_HELD_BYTES = 1 << 30  # if unchecked answers exceed this, check them after the block


@dataclass(frozen=True)
class _Probe:
    """A few rows of a variant's results, copied after its timed calls and not yet checked."""

    outcome: Outcome
    name: str  # "<seed of the input values>/<checksum of the results>"
    results: list[Array]


class Probes:
    """Changes the inputs before each visit of a round, and collects the results to be checked."""

    def __init__(self, trial: Trial, buffers: Buffers, key: str) -> None:
        self._trial, self._buffers = trial, buffers
        self._key = f"{trial.protocol.seed}/rounds" if trial.inputs.are_dear else key
        self._changes, self._last_block = 0, False
        self._rows, self._values = range(0), ""  # the last changed rows, and their values' seed
        self._seen: set[tuple[str, str]] = set()
        self._probes: dict[tuple[str, range], list[_Probe]] = {}  # by the values' seed and the rows
        self._whole: list[Answer] = []
        # Used only if no input can change. It maps (variant, checksum) to the first and last
        # elements of each distinct answer.
        self._unchanged: dict[object, tuple[Outcome, list[Array]]] = {}
        self._dear_sets = [f"{trial.protocol.seed}/{turn}" for turn in range(_DEAR_SETS)]  # seeds
        # Generate the sets now, since doing so in a visit would count towards the variant's time
        # limit.
        for values in self._dear_sets if trial.inputs.have_structure else ():
            trial.inputs.generated(values)
        if not self._changes_all:
            trial.fill(buffers, self._key)
        else:
            self._change(self._dear_sets[0])

    @property
    def _changes_all(self) -> bool:
        return self._trial.inputs.have_structure or self._trial.problem.rows == 1

    def before(self, outcome: Outcome, step: object) -> None:
        """Change some inputs, or in the last block fill the outputs with NaN.

        Call this after a visit's warm-up call, and before its timed calls.
        """
        trial = self._trial
        if self._last_block:
            self._buffers.poison()
        elif trial.inputs.are_dear:
            self._changes += 1
            self._change(self._dear_sets[self._changes % _DEAR_SETS])
        else:
            self._change(f"{self._key}/{step}/{outcome.variant}")

    def _change(self, values: str) -> None:
        inputs, problem = self._trial.inputs, self._trial.problem
        count = len(evidence.edge_rows(problem)[0])
        start = seeded.draw(problem.rows - count + 1, self._key if inputs.are_dear else values)
        is_first, self._values, self._rows = not self._values, values, range(start, start + count)
        for index, operand in enumerate(problem.inputs):
            if self._changes_all and (is_first or index not in inputs.given):
                self._buffers.fill(index, inputs.period(values, index))
            elif index not in inputs.given and not operand.shared:
                span = problem.span(operand, self._rows)
                self._buffers.write(index, span.start, inputs.reader(values)(index, span))

    def after(self, outcome: Outcome, sampler: Sampler) -> None:
        trial = self._trial
        if self._last_block:
            self._read_whole(outcome, sampler)
            return trial.release(outcome, sampler, self._buffers)
        if trial.inputs.drawn or trial.is_copy(outcome):
            self._read_rows(outcome, sampler)
        else:
            places = evidence.stretches(trial.problem)
            found = [on_the_host(sampler.result(*place)) for place in places]
            self._unchanged[outcome.variant, checksum(*found)] = outcome, found
        return trial.end_visit(outcome, sampler, self._buffers)

    def call_singly(self, outcome: Outcome, sampler: Sampler) -> None:
        """Make and check two single calls, since a sample shows only its last call's result."""
        with self._trial.attend(outcome):
            for call in range(_LONE_CALLS if outcome.calls > 1 else 0):
                self.before(outcome, f"lone{call}")
                sampler.sample(1)
                self.after(outcome, sampler)

    def end_block(self) -> None:
        held = (x for group in self._probes.values() for probe in group for x in probe.results)
        if sum(values.nbytes for values in held) > _HELD_BYTES:
            self._judge_rows()

    def begin_last_block(self) -> None:
        self._last_block = True
        self._trial.fill(self._buffers, self._trial.protocol.seed)

    def rehearse(self, samplers: Mapping[str, Sampler]) -> None:
        """Check each variant now on the three sets of values that the rounds cycle through.

        The checksums of the right answers are recorded, so that a round need not run the oracle.
        """
        trial = self._trial
        for values in self._dear_sets:
            self._change(values)
            for outcome in (o for o in trial.live() if not trial.is_copy(o)):
                with trial.attend(outcome):
                    samplers[outcome.variant].sample(1)
                    self._read_rows(outcome, samplers[outcome.variant])
                    trial.release(outcome, samplers[outcome.variant], self._buffers)
                trial.shrink()
            self._judge_rows(remember=True)

    def _read_rows(self, outcome: Outcome, sampler: Sampler) -> None:
        trial, problem = self._trial, self._trial.problem
        results = trial.read(sampler, self._rows)
        # A row of the copy baseline's output may come from other rows of the inputs, so check it
        # now, while the buffers still hold them.
        if trial.is_copy(outcome):
            for at, (result, got) in enumerate(zip(problem.results, results, strict=True)):
                span = problem.span(result, self._rows)
                trial.judge(outcome, judge_copy(problem, self._held, at, span, got))
            return
        name = f"{self._values}/{checksum(*results)}"
        if name in outcome.passed:
            outcome.errors[TIMED] = max(outcome.passed[name], outcome.errors.get(TIMED, 0.0))
        elif (outcome.variant, name) not in self._seen:
            self._seen.add((outcome.variant, name))
            probe = _Probe(outcome, name, trial.held(results))
            self._probes.setdefault((self._values, self._rows), []).append(probe)

    def _held(self, index: int, span: range) -> Array:
        return self._buffers.held(index)[span.start : span.stop]

    def _read_whole(self, outcome: Outcome, sampler: Sampler) -> None:
        trial = self._trial
        results = trial.read(sampler)
        is_compared = any(outcome.variant in group for group in trial.request.study.identical)
        if (digest := checksum(*results)) != outcome.output or is_compared:
            self._whole.append((outcome, trial.held(results), digest))
        else:
            evidence.keep_stretches(trial, outcome, lambda at, s: results[at][s.start : s.stop])

    def _judge_rows(self, remember: bool = False) -> None:
        trial = self._trial
        of_the_round = trial.oracle(trial.inputs.reader(self._key))
        while self._probes:
            group = self._probes.pop(place := next(iter(self._probes)))
            read = trial.inputs.reader(place[0])
            oracle = trial.oracle(read) if self._changes_all else of_the_round
            expected = oracle.expect(rows := oracle.rows(place[1], read))
            for probe in group:
                trial.judge(probe.outcome, oracle.judge(rows, expected, probe.results))
                if remember:
                    probe.outcome.passed[probe.name] = probe.outcome.errors[TIMED]
            del rows, expected  # free these arrays before the next group's are made

    def judge(self) -> None:
        trial = self._trial
        evidence.keep_inputs(trial, self._buffers.read)
        self._judge_rows()
        if not self._whole and not self._unchanged:
            return
        oracle = trial.oracle(trial.inputs.reader(trial.protocol.seed))
        judge_whole(trial, oracle, self._whole)
        expected = evidence.expected_stretches(oracle)
        for outcome, results in self._unchanged.values():
            trial.judge(outcome, judge(expected, results))
        for answer in self._whole:
            keep_answer(trial, expected, answer)
        check_identical(trial, {outcome.variant: results for outcome, results, _ in self._whole})
        self._whole.clear()


def rehearse(trial: Trial, samplers: Mapping[str, Sampler], buffers: Buffers) -> None:
    """If new values are slow to make or check, check each variant on the rounds' three sets.

    `buffers` holds the inputs of the protocol's seed, both before and afterwards.
    """
    if trial.inputs.are_dear and trial.inputs.drawn and trial.live():
        Probes(trial, buffers, "").rehearse(samplers)
        trial.fill(buffers, trial.protocol.seed)
