import jsonschema
import pytest
from studykit import write_study

from kernelstudy.base.errors import InputError
from kernelstudy.study.parsing.schema import study_schema
from kernelstudy.study.parsing.study_file import read_study

STUDY = """\
name: ranged
variants:
  a: {cpp: kernel.cpp:rmsnorm}
  b: {cpp: kernel.cpp:rmsnorm}
compare: [a/b]
ops: [rmsnorm]
"""


@pytest.fixture
def read(tmp_path):
    file = write_study(tmp_path)

    def read(lines):
        file.write_text(STUDY + lines)
        return read_study(file)

    return read


@pytest.mark.parametrize(
    ("written", "shapes"),
    [
        ("64x10..30:10", "64x10 64x20 64x30"),
        ("64x10..29:10", "64x10 64x20"),
        ("1..8*2x5", "1x5 2x5 4x5 8x5"),
        ("3..26*3x5", "3x5 9x5"),
        ("5*1..4*2", "5x1 5x2 5x4"),
        ("1..4*2*5", "1x5 2x5 4x5"),
        ("1..3:2*5", "1x5 3x5"),
        ("1..2x7..8", "1x7 1x8 2x7 2x8"),
        ("7..7:3", "1x7"),
        ("2 × 1_000 .. 2_000:1_000", "2x1000 2x2000"),
        ("2x1..3, 2x2..4", "2x1 2x2 2x3 2x4"),
    ],
)
def test_a_range_is_the_shapes_written_out(read, written, shapes):
    listed = ", ".join(shapes.split())
    assert read(f"shapes: [{written}]") == read(f"shapes: [{listed}]")
    jsonschema.validate(written.split(", "), study_schema()["properties"]["shapes"])


def test_a_control_within_a_range_is_one_case(read):
    cases = read("shapes: 2x7..9\ncontrols: 2x8").cases
    assert [(case.shape[1], case.control) for case in cases] == [(7, False), (8, True), (9, False)]


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ("4x9..3", "runs backwards. Write 3..9"),
        ("4x0..8*2", "size of zero"),
        ("4x1..8:0", "step of 0"),
        ("4x1..8*1", "factor of 1"),
        ("4x1...8", "FIRST..LAST:STEP"),
        ("4x1..8*1.5", "FIRST..LAST:STEP"),
        ("4x1..", "FIRST..LAST:STEP"),
        ("1..2x1..2x1..2", "not a shape of rmsnorm"),
        ("4x1..999999999999999999", "999,999,999,999,999,999 shapes"),
        ("1..101x1..100", "10,100 shapes"),
        ("1x1..6000, 2x1..6000", "at most 10000 cases"),
    ],
)
def test_a_bad_range_is_refused_by_line(read, written, words):
    with pytest.raises(InputError, match=r"study\.yaml:7: ") as raised:
        read(f"shapes: [{written}]")
    assert words in str(raised.value)


def test_too_many_cases_are_refused_before_any_is_built(read, monkeypatch):
    monkeypatch.delattr("kernelstudy.study.parsing.cases._problem")
    with pytest.raises(InputError, match=r"study\.yaml:7: .*10000"):
        read("shapes: 1x1..5001\ndtypes: [float32, float16]")
