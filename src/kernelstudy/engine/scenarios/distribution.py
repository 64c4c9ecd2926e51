"""Check a sampling kernel, such as top-p: many draws must have the reference's distribution."""

import time
from collections.abc import Iterator, Sequence

import numpy as np

from kernelstudy.engine.scenarios.definition import Stage, Step
from kernelstudy.model.dtypes import Array, on_the_host
from kernelstudy.model.records import Fault, Outcome
from kernelstudy.variants.sampler import Sampler

DISTRIBUTION = "distribution"
# Make at least 64 calls, so that a kernel which reuses its random numbers in every call fails even
# on a batch of one row.
_LEAST_CALLS, _LEAST_DRAWS = 64, 256
_ENOUGH_DRAWS, _ENOUGH_S = 1 << 14, 1.0


def distribution(stage: Stage, met: Sequence[Outcome]) -> Iterator[Step]:
    trial, odds_of = stage.trial, stage.trial.operator.reference.odds
    assert odds_of
    odds = odds_of(stage.oracle.rows(range(trial.problem.rows)))
    rows, width = odds.chances.shape

    def calls(outcome: Outcome) -> Iterator[Sampler]:
        draws, deadline = list[Array](), time.monotonic() + _ENOUGH_S
        while _goes_on(len(draws), rows, deadline):
            sampler = stage.called(stage.sampler(outcome))
            got = on_the_host(trial.read(sampler)[0]).copy()
            if not (((got >= 0) & (got < width)).all() and odds.allowed[range(rows), got].all()):
                yield sampler  # this index is impossible: the runner reports it and stops the step
            draws.append(got)
        if odds.misfit(np.stack(draws), np.random.default_rng(trial.protocol.seed)) > 1:
            message = f"drew {len(draws) * rows:,} indices with other odds than the reference's"
            trial.wrong(outcome, Fault("wrong", message, DISTRIBUTION))
        yield sampler

    yield Step("in many calls on the same inputs", calls=calls)


def _goes_on(calls: int, rows: int, deadline: float) -> bool:
    if calls < _LEAST_CALLS or calls * rows < _LEAST_DRAWS:
        return True
    return calls * rows < _ENOUGH_DRAWS and time.monotonic() < deadline
