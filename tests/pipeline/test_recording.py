from types import SimpleNamespace

import pytest

from kernelstudy.base.errors import EvidenceError
from kernelstudy.pipeline import recording


@pytest.mark.parametrize(
    ("now", "named"),
    [({"torch": "2"}, "torch"), ({}, "torch"), ({"torch": "1", "quack": "1"}, "quack")],
    ids=["upgraded", "removed", "installed"],
)
def test_a_tool_that_changes_during_a_run_is_named(tmp_path, monkeypatch, now, named):
    identity = SimpleNamespace(
        sources={},
        measuring_code=recording.measuring_code_hash(),
        versions={"torch": "1"},
        machine=recording.describe_machine("cpu"),
    )
    job = SimpleNamespace(
        run=SimpleNamespace(path="run", provenance=lambda: SimpleNamespace(identity=identity)),
        sources=tmp_path,
        setup=SimpleNamespace(spares={}),
        study=SimpleNamespace(device="cpu"),
    )
    monkeypatch.setattr(recording, "tool_versions", lambda *_: {"torch": "1"})
    assert recording._unchanged_identity(job) is identity
    monkeypatch.setattr(recording, "tool_versions", lambda *_: now)
    with pytest.raises(EvidenceError, match=f"the version of {named} changed during the run"):
        recording._unchanged_identity(job)
