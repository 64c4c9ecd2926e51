import pytest

from kernelstudy.model.records import Build, Fault, Outcome
from kernelstudy.report.formats.traces import _status

OUTCOME = Outcome("new", build=Build(), distances=(1.0, 1.0))


@pytest.mark.parametrize(
    ("mismatch", "status"), [("dtype", "INCORRECT_DTYPE"), ("shape", "INCORRECT_SHAPE")]
)
def test_the_status_does_not_depend_on_how_a_mismatch_is_worded(mismatch, status):
    assert (
        _status(Fault("wrong", "", got="this", exact="that", mismatch=mismatch), OUTCOME) == status
    )
