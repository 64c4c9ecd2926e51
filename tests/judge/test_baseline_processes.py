"""A judge's baselines run in processes of their own, which load again and keep their own memory."""

from dataclasses import replace
from unittest.mock import MagicMock, Mock

import pytest

from kernelstudy.base.errors import InputError
from kernelstudy.engine.checks.first_call import _require_confirmation
from kernelstudy.engine.messages import Request
from kernelstudy.engine.processes.resident import Resident
from kernelstudy.engine.timing import rounds
from kernelstudy.engine.trial import Trial, Worker
from kernelstudy.model.records import Build, CaseRecord, Outcome
from kernelstudy.model.study import Protocol, Study, Variant, case_of
from kernelstudy.problems import OPERATORS
from kernelstudy.variants.definition import Kind, Task, Workspace

CASE = case_of(OPERATORS["rmsnorm"].problem((5, 33), "float32"), "e2e", 1)
INDUCTOR = Variant("inductor", "baseline", {"rmsnorm": "inductor"})
NEW = Variant("new", "python", {"rmsnorm": "new.py:new"})


def test_a_short_time_limit_binds_the_candidate_and_not_a_baseline_in_a_round(tmp_path):
    def limit_s(name, timeout_s):
        protocol = Protocol(keep_going=True, timeout_s=timeout_s)
        study = Study("s", "", "cuda", (CASE,), (NEW, INDUCTOR), (), protocol=protocol)
        record, board = CaseRecord(CASE.id, [Outcome(name)]), Mock()
        request = Request(study, Workspace(tmp_path, tmp_path, tmp_path), "reported", 0, [record])
        trial = Trial(Worker(request, board, Mock(), {}, 0), CASE, record)
        with trial.attend(record.outcomes[0], doing="loading", slow=True):
            return board.post.call_args.args[3]

    assert limit_s("new", 0.5) < limit_s("inductor", 0.5) == limit_s("new", Protocol().timeout_s)
    assert limit_s("inductor", 100) == pytest.approx(limit_s("new", 100))


def test_a_staying_baseline_is_loaded_once_in_each_of_its_processes(tmp_path):
    """Its twin must not be given the first process's function: that process is stopped."""
    host, kind = Resident(None, None, None, ["inductor"]), Kind(lambda task, made: [task.process])
    workspace = Workspace(tmp_path, tmp_path, tmp_path)
    task = Task(INDUCTOR, CASE.problem, "e2e", 1, "cuda", False, workspace, "first")
    loaded = host._load(kind, task, Build())
    assert host._load(kind, task, Build()) is loaded
    assert host._load(kind, replace(task, process="twin"), Build()) == ["twin"]


@pytest.mark.parametrize("fails", [False, True])
def test_a_round_loads_a_baseline_only_if_that_failed_earlier(tmp_path, fails):
    study = Study("s", "", "cpu", (CASE,), (INDUCTOR,), (), protocol=Protocol(keep_going=True))
    record = CaseRecord(CASE.id, [Outcome("inductor")])
    request = Request(study, Workspace(tmp_path, tmp_path, tmp_path), "build", 0, [record])
    host = Resident(Mock(), Mock(), Mock(), ["inductor"])
    loads = Mock(side_effect=[RuntimeError(), Mock()] if fails else None)
    host.forks.fork.side_effect = lambda threads: Mock(load=loads)

    host.load_early(request)
    assert loads.call_count == 1 and record.outcomes[0].live
    trial = host._trial(replace(request, phase="reported"), CASE, record)
    trial.load(trial.record.outcomes[0])
    assert loads.call_count == (2 if fails else 1)


def test_the_host_confirms_the_reference_once_for_all_candidates(tmp_path):
    study = Study("s", "", "cpu", (CASE,), (INDUCTOR,), (), protocol=Protocol(keep_going=True))
    record = CaseRecord(CASE.id, [])
    request = Request(study, Workspace(tmp_path, tmp_path, tmp_path), "pilot", 0, [record])
    host = Resident(Mock(), Mock(), Mock(), [])
    oracle = Mock(is_contradicted_by_the_host=Mock(side_effect=[True, False]))
    with pytest.raises(InputError, match="neither can be trusted"):
        _require_confirmation(host._trial(request, CASE, record), oracle)
    for _ in range(3):
        _require_confirmation(host._trial(request, CASE, record), oracle)
    assert oracle.is_contradicted_by_the_host.call_count == 2


@pytest.mark.parametrize("is_short", [True, False])
def test_processes_free_their_caches_if_a_rounds_oracle_lacks_memory(monkeypatch, is_short):
    trial = MagicMock(**{"is_short_of_memory.return_value": is_short})
    trial.request.study.short_rounds = False
    trial.device.state.return_value = None
    monkeypatch.setattr(rounds, "Probes", lambda *_: trial.probes)
    monkeypatch.setattr(rounds, "check_staleness", Mock())
    monkeypatch.setattr(rounds.schedule, "orders_in", lambda *_: [[]])
    monkeypatch.setattr(rounds._Round, "_settle", Mock())
    rounds._Round(trial, "key").run()
    called = [name for name, *_ in trial.mock_calls]
    assert (
        "shrink" in called[called.index("probes.end_block") : called.index("probes.judge")]
    ) == is_short
