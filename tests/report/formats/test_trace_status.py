import msgspec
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


@pytest.mark.parametrize(
    ("stored", "status"),
    [
        ({"got": "float64[3, 40]"}, "INCORRECT_DTYPE"),
        ({"got": "float32[2, 40]"}, "INCORRECT_SHAPE"),
        ({"got": "a NoneType"}, "INCORRECT_SHAPE"),
        ({"got": "1", "exact": "2", "tensor": "y", "index": [0, 0]}, "INCORRECT_NUMERICAL"),
    ],
)
def test_a_fault_that_an_earlier_release_stored_keeps_its_status(stored, status):
    common = {"cause": "wrong", "message": "", "exact": "float32[3, 40] as a plain torch array"}
    assert _status(msgspec.convert(common | stored, Fault), OUTCOME) == status
