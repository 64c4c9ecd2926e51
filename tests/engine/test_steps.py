"""The engine needs only a problem, its variants, a stopping rule and a few plain folders."""

from dataclasses import dataclass

import pytest
from trustkit import RMSNORM_PY

from kernelstudy.engine.processes.supervisor import Supervisor
from kernelstudy.engine.steps import Engine
from kernelstudy.model.study import Protocol, Study, Variant, case_of
from kernelstudy.problems import OPERATORS
from kernelstudy.variants.definition import Workspace

UNEVEN = """
import time

calls = []

def uneven(x, w):
    calls.append(None)
    time.sleep(0.2 if len(calls) == 1 else 0.006 if len(calls) % 20 == 0 else 0)
    return rmsnorm(x, w)
"""


@dataclass
class ByCase:
    rounds: dict

    def goes_on(self, rounds):
        return not rounds or len(rounds) < self.rounds[rounds[0].case]


def engine_of(folder, function, shapes, sample_ms):
    (source := folder / "sources/variants/a/kernel.py").parent.mkdir(parents=True)
    source.write_text(RMSNORM_PY + UNEVEN)
    variant = Variant(
        "a", "python", {"rmsnorm": f"variants/a/kernel.py:{function}"}, arrays="numpy"
    )
    cases = [case_of(OPERATORS["rmsnorm"].problem(s, "float32"), "e2e", 1) for s in shapes]
    protocol = Protocol(blocks=2, sample_ms=sample_ms)
    study = Study("plain", "", "cpu", tuple(cases), (variant,), (), protocol=protocol)
    workspace = Workspace(folder / "sources", folder / "builds", folder / "evidence")
    return Engine(study, workspace, Supervisor(folder / "log"))


def test_each_case_gets_the_rounds_that_the_rule_gives_it(tmp_path):
    engine = engine_of(tmp_path, "rmsnorm", [(3, 17), (2, 5)], 0.01)
    first, second = (case.id for case in engine.study.cases)
    pilot, *rounds = engine.measure(ByCase({first: 1, second: 3}))
    assert [[case.case for case in step.cases] for step in rounds] == [
        [first, second],
        [second],
        [second],
    ]
    assert all(len(case.outcome("a").times_us) == 2 for step in rounds for case in step.cases)
    assert all(stretch.low in pilot.arrays for stretch in pilot.cases[0].limits.stretches)


def test_a_long_first_call_and_stalls_are_on_record(tmp_path):
    """Sleeping sets a floor under both, however busy the machine is."""
    engine = engine_of(tmp_path, "uneven", [(3, 17)], 1)
    pilot, round = engine.measure(ByCase({engine.study.cases[0].id: 1}))
    assert round.cases[0].outcome("a").first_call_us >= 200_000
    checked = pilot.cases[0].outcome("a")
    assert checked.lone_calls < 60 or checked.stall_us >= 6000 / 30


@pytest.mark.parametrize("recur", [False, True])
def test_pacing_keeps_only_the_stalls_that_recur(tmp_path, recur):
    """A pilot beside other work has stalls that are not the variant's own."""
    engine = engine_of(tmp_path, "uneven" if recur else "rmsnorm", [(3, 17)], 1)
    (piloted,) = next(iter(engine.measure(ByCase({engine.study.cases[0].id: 1})))).cases
    piloted.outcome("a").stall_us = 1e6
    (paced,) = engine.step("pacing", [piloted]).cases
    assert 100 * recur <= paced.outcome("a").stall_us < 1e6
