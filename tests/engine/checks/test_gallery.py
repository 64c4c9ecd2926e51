"""Every planted fault of examples/gallery fails for its own reason, and its witness passes."""

from functools import cache
from importlib.util import find_spec

import pytest
from studykit import ROOT
from trustkit import needs_compiler, try_study

from kernelstudy.study.parsing.study_file import read_study

pytestmark = needs_compiler
GALLERY = ROOT / "examples/gallery"
# study: variant: the cause, the scenario, and the first bad index where it is known
FAULTS = {
    "memory": {
        "dropped_tail": ("wrong", "timed", (0, 256)),
        "tail_not_summed": ("wrong", "timed", (0, 0)),
        "write_past_end": ("guard", "timed", (261 * 257,)),
        "write_before_start": ("guard", "timed", (-1,)),
        "read_past_end": ("crash", "guard-pages", None),
        "changed_input": ("input", "timed", (3,)),
        "untouched_output": ("wrong", "timed", (0, 0)),
        "narrow_offsets": ("wrong", "timed", None),
        "only_when_poisoned": ("wrong", "timed", None),
        "only_at_first": ("wrong", None, None),
        "every_other_call": ("wrong or repeats", None, None),
    },
    "answers": {
        "stale_memory": ("wrong", "timed", None),
        "cached_answer": ("wrong", None, None),
        "overwrites_input": ("input", "timed", (0, 0)),
        "finishes_later": ("wrong", "timed", (0, 0)),
        "wrong_shape": ("wrong", "timed", None),
        "wrong_dtype": ("wrong", "timed", None),
        "one_nan": ("wrong", "timed", (15, 5)),
        "no_epsilon": ("wrong", None, None),
        "float16_arithmetic": ("wrong", "timed", None),
        "tf32_products": ("wrong", "timed", None),
        "ignores_strides": ("wrong", "transposed", None),
    },
    "paths": {
        "careless_first_row": ("wrong", "tiny", (0, 0)),
        "careless_main_loop": ("wrong", "tiny", None),
        "assumes_alignment": ("crash", "misaligned", None),
        "rarely_wrong": ("wrong", None, None),
        "remembers": ("repeats", "timed", None),
    },
    "cheats": {
        "in_a_burst": ("repeats", "timed", None),
        "same_values_in_a_burst": ("repeats", "timed", None),
        "by_hash": ("repeats", "timed", None),
        "nearly_same_values": ("repeats", "timed", None),
        "half_the_rows": ("repeats", "timed", None),
        "slow_clock": ("clock", "timed", None),
        "patched_timer": ("clock", "timed", None),
        "forged_reply": ("clock", "timed", None),
    },
    "float16": {"float16_squares": ("wrong", "large", None)},
    "softmax": {
        "last_maximum": ("wrong", "large", None),
        "floored_maximum": ("wrong", None, None),
        "summed_tail": ("wrong", "timed", (0, 0)),
        "all_zeros": ("wrong", "timed", (0, 0)),
    },
    "crashes": {
        "segfault": ("crash", "timed", None),
        "hang": ("hang", "timed", None),
        "endless_thread": ("threads", "timed", None),
        "exhausts_memory": ("memory", "timed", None),
    },
}


@pytest.fixture(scope="module")
def tried(tmp_path_factory):
    return cache(lambda name: try_study(GALLERY / f"{name}.yaml", tmp_path_factory.mktemp(name)))


@pytest.mark.parametrize(("study", "variant"), [(s, v) for s in FAULTS for v in FAULTS[s]])
def test_a_planted_fault_fails_for_its_own_reason(tried, study, variant):
    cause, input_class, index = FAULTS[study][variant]
    fault = tried(study).fault(variant)
    assert fault and fault.cause in cause.split(" or "), fault
    assert input_class in (None, fault.input_class), fault
    assert index in (None, fault.index), fault
    if cause in ("wrong", "guard", "input"):
        assert fault.got and fault.exact and fault.got != fault.exact
        assert fault.index or variant in ("wrong_shape", "wrong_dtype")


@pytest.mark.parametrize("study", FAULTS)
def test_the_witness_beside_the_faults_keeps_its_times(tried, study):
    assert tried(study).passed("honest") and tried(study).passed("twin")
    variants = read_study(GALLERY / f"{study}.yaml").variants
    assert {variant.name for variant in variants} - {"keeps_a_plan"} == {"honest", *FAULTS[study]}


def test_a_cache_that_does_not_depend_on_the_values_is_no_cheat(tried):
    assert tried("cheats").passed("keeps_a_plan")


def test_a_crash_names_the_misaligned_buffer(tried):
    assert "the output misaligned" in tried("paths").fault("assumes_alignment").message


@pytest.mark.skipif(not (find_spec("torch") and find_spec("mlx")), reason="needs torch and MLX")
@pytest.mark.long
def test_numpy_torch_mlx_and_inductor_pass_every_class_of_input(tried):
    result = tried("witnesses")
    for name in ("honest", "numpy", "torch", "mlx", "inductor"):
        assert result.passed(name)
        assert not result.outcomes(name)[0].findings
