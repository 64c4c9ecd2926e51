"""A study as people type it means what a clean one does, or is refused with its line."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from studykit import write_study

from kernelstudy.base.errors import InputError
from kernelstudy.study.parsing.study_file import read_study

CLEAN = """\
name: typed
ops: [rmsnorm]
shapes: [17x65]
dtypes: [float32, bfloat16]
variants:
  on: {cpp: kernel.cpp:rmsnorm, params: {wide: true, epsilon: 0.00001, tile: 16}}
  off: {cpp: kernel.cpp:rmsnorm, params: {wide: false}}
compare: [on/off]
protocol: {rounds: 10}
"""
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    file = write_study(tmp_path_factory.mktemp("typed") / "mes études à moi")

    def read(text, encoding="utf-8"):
        file.write_bytes(text.encode(encoding))
        return read_study(file)

    return read


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("name", "\ufeffname"),
        ("\n", "\r\n"),
        ("\n", "  \n\n"),
        (": ", ":\xa0"),
        ("17x65", "17×65"),
        ("17x65", "17 X 65"),
        ("17x65", "[17, 65]"),
        ("17x65", "17x65, 17x65"),
        ("[17x65]", "17x65"),
        ("[17x65]", "{RMSNorm: 17x65}"),
        ("[rmsnorm]", "RMSNorm"),
        ("[rmsnorm]", "rms_norm"),
        ("float32, bfloat16", "FP32, bf16"),
        ("[on/off]", "on / off"),
        ("true", "True"),
        ("true", "on"),
        ("false", "off"),
        ("false", "No"),
        ("0.00001", "1e-5"),
        ("tile: 16", "tile: 0x10"),
        ("kernel.cpp", "./kernel.cpp"),
        ("protocol", "Protocol"),
        ("{rounds: 10}", "{<<: {rounds: 10}}"),
    ],
)
def test_another_spelling_gives_the_same_study(read, old, new):
    assert old in CLEAN
    assert repr(read(CLEAN.replace(old, new))) == repr(read(CLEAN))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_any_encoding_of_yaml_gives_the_same_study(read, encoding, ending):
    text = f"question: |\n  Plus rapide,\n  déjà?\n{CLEAN}"
    saved = "\ufeff" + text.replace("\n", ending).replace("  ", "\xa0\xa0")
    assert read(saved, encoding) == read(text)
    assert read(text).question == "Plus rapide,\ndéjà?"


def test_a_study_in_windows_1252_is_read(read):
    assert read(f"question: déjà?\n{CLEAN}", "cp1252").question == "déjà?"


def test_a_quoted_param_stays_text(read):
    assert read(CLEAN.replace("false", '"off"')).variant("off").params == {"wide": "off"}


def test_a_sweep_is_every_combination_with_the_last_param_varying_fastest(read):
    text = CLEAN.replace("false}", "false}, sweep: {a: [1, 2], b: [on, 1/2], c: 7}")
    assert read(text).variant("off").settings() == {
        "off@1": {"a": 1, "b": True, "c": 7},
        "off@2": {"a": 1, "b": "1/2", "c": 7},
        "off@3": {"a": 2, "b": True, "c": 7},
        "off@4": {"a": 2, "b": "1/2", "c": 7},
    }


BOMB = "a0: &a0 [x, x, x]\n" + "".join(
    f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(9)
)


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("shapes", "shpaes", 3, "Did you mean 'shapes'?"),
        ("rounds", "ronds", 9, "Did you mean 'rounds'?"),
        ("[rmsnorm]", "[rmsnrom]", 2, "Did you mean 'rmsnorm'?"),
        ("dtypes", "shapes", 4, "duplicate key 'shapes', first on line 3"),
        ("dtypes", "Shapes", 4, "twice"),
        ("  off:", "  on:", 7, "duplicate key"),
        ("17x65", "0x64", 3, "zero"),
        ("17x65", "17x-65", 3, "not a shape"),
        ("17x65", "2x3x4", 3, "not a shape of rmsnorm"),
        ("17x65", "500000x1000000", 3, "GiB of memory"),
        ("17x65", "99999999999x99999999999", 3, "cannot fit"),
        ("on/off", "on/of", 8, "unknown variant: 'of'"),
        ("on/off", "on/on", 8, "with itself"),
        ("typed", "../typed", 1, "cannot be a study's name"),
        ("  off:", "  $(date):", 7, "cannot be a variant's name"),
        ("  off:", "  twin:", 7, "reserved"),
        ("tile", "KS_DIM0", 6, "reserved"),
        ("tile: 16", "tile: !!int x", 6, "not a 64-bit integer"),
        ("tile: 16", "tile: 0_1", 6, "not a 64-bit integer"),
        ("tile: 16", r'tile: "\ud800"', 6, "escape"),
        ("tile: 16", r'tile: "\0"', 6, "escape"),
        ("tile: 16", "tile: [8, 16]", 6, "put it under `sweep`"),
        ("16}", "16}, sweep: {tile: [8]}", 6, "`params` and `sweep`"),
        ("16}", "16}, sweep: {TILE: [8]}", 6, "macro TILE is given twice"),
        ("16}", "16}, sweep: {}", 6, "`sweep` is empty"),
        ("16}", "16}, sweep: {unroll: []}", 6, "'unroll' is empty"),
        ("16}", "16}, sweep: [1, 2]", 6, "must be a map"),
        ("16}", "16}, sweep: {a: &n [1, 2, 3, 4, 5, 6, 7], b: *n, c: *n}", 6, "not 343"),
        ("{wide: false}", "auto", 7, "`kernel: cpu`"),
        (
            "cpp: kernel.cpp:rmsnorm, params: {wide: false}",
            "kernel: cpu, sweep: {width: [4]}, params: auto",
            7,
            "`params: auto` and `sweep`",
        ),
        ("kernel.cpp", "absent.cpp", 6, "no such file"),
        ("rounds: 10", "rounds: 1000, blocks: 10000", 9, "at most 20,000,000"),
        ("typed", "typed # " + "é" * 40 + "\n\n\x07", 3, "not valid YAML"),
        ("tile: 16}", "tile: 16}, strided: true", 6, "a `cpp` variant takes no `strided`"),
        ("rounds: 10", "cache: tepid", 9, "unknown cache"),
        ("dtypes: [float32, bfloat16]", "device: cuda", 6, "does not run on cuda"),
        ("  off:", "\toff:", 7, "not valid YAML"),
        ("[17x65]", "&self [*self]", 3, "aliases expanded"),
        pytest.param("name", BOMB + "name", 1, "aliases expanded", id="alias bomb"),
        pytest.param("[17x65]", "[" * 30_000, 3, "deep", id="deep"),
    ],
)
def test_a_mistake_is_refused_by_line(read, old, new, line, words):
    with pytest.raises(InputError) as raised:
        read(CLEAN.replace(old, new))
    assert f"study.yaml:{line}: " in str(raised.value) and words in str(raised.value)


def test_a_file_over_64_kib_is_refused(read):
    with pytest.raises(InputError, match=r"study\.yaml: .*65,536"):
        read(f"{CLEAN}\n{'#' * 70_000}")


@seeded
@given(st.integers(1, 999), st.integers(1, 9999), st.sampled_from(["x", "X", " × ", " x", "*"]))
def test_any_shape_is_read_as_written(read, rows, width, times):
    cases = read(CLEAN.replace("17x65", f"{rows}{times}{width}")).cases
    assert [replace(case, id="", shape=(17, 65), problem=None) for case in cases] == [
        replace(case, id="", problem=None) for case in read(CLEAN).cases
    ]
    assert {case.shape for case in cases} == {(rows, width)}


PIECES = [*"[]{}:,-?&*!|>'\"%#\n\t 0×", "<<: ", "!!map ", "!!seq ", "!!int ", "~", ".inf", "---\n"]


@settings(seeded, max_examples=500)
@given(
    st.integers(0, len(CLEAN)), st.integers(0, 12), st.lists(st.sampled_from(PIECES), max_size=3)
)
def test_any_edit_gives_a_study_or_a_message_with_a_line(read, at, cut, pieces):
    try:
        assert read(CLEAN[:at] + "".join(pieces) + CLEAN[at + cut :]).cases
    except InputError as error:
        assert str(error).partition("study.yaml:")[2][:1].isdigit()


def test_each_operator_may_have_passes_of_its_own(read):
    ops = "ops: [rmsnorm, softmax, swiglu]\npasses: {rmsnorm: [backward, both], softmax: both}"
    study = read(CLEAN.replace("ops: [rmsnorm]", ops))
    assert {(case.op, case.problem.pass_, case.boundary) for case in study.cases} == {
        ("rmsnorm", "backward", "e2e"),
        ("rmsnorm", "both", "e2e"),
        ("softmax", "both", "e2e"),
        ("swiglu", "forward", "e2e"),
    }
