"""The commands, keys, columns and names that the manual of a release shows are still there."""

import inspect
import re
from dataclasses import fields

import pytest
from studykit import write_study

import kernelstudy
from kernelstudy.cli.main import parse

COMMANDS = [
    "audit RUN RUN --require full --digest D --report DIR",
    "bundle RUN --out PATH --full",
    "calibrate RUN RUN --out DIR --again",
    "check STUDY",
    "compare RUN RUN",
    "doctor",
    "import CSV --compare A/B C/D --compare E/F --out DIR --name N --margin 0.1 --decimal ,",
    *(f"init DIR --kind {kind}" for kind in ("cpp", "triton", "metal", "python")),
    "list",
    "plan OP SHAPE --dtype D --boundary B --threads T",
    "publish RUN RUN --out DIR --check --require commit",
    "report RUN --out DIR",
    "reproduce RUN --out DIR",
    "run STUDY --out DIR --again --quick --rounds 3 --dry-run --fail-on slower --summary FILE",
    "run STUDY --describe-with srun",
]
SUMMARY_COLUMNS = (
    "case,op,shape,dtype,boundary,threads,numerator,denominator,numerator_us,denominator_us,ratio,"
    "ci_low,ci_high,round_min,round_max,wins,rounds,control_ratio,verdict,note"
)
SWEEPS_COLUMNS = "case,variant,setting,params,state,rounds,selection_us,to_winner"
SAMPLE_COLUMNS = "case,variant,round,block,position,sample,calls,time_us"
EVERY_KEY = """\
name: every-key
question: Is it all still read?
device: cpu
ops: [rmsnorm, layernorm, softmax, masked_softmax, swiglu, gelu_residual, add_gelu, rope]
shapes: [17x66]
controls: {rmsnorm: [[17, 66]]}
dtypes: [float32, float16, bf16]
boundaries: [native, e2e]
threads: [1, all]
inputs: {}
variants:
  shipped: {kernel: cpu, compiler: c++, flags: -O2, params: auto, threads: 1}
  swept: {cpp: kernel.cpp:rmsnorm, compiler: c++, flags: [-O2], files: [k.py], sweep: {a: [1, 2]}}
  python: {python: k.py:f, arrays: numpy, strided: true, inplace: [x], waive: {large: why}}
  overwrites: {python: {rmsnorm: k.py:f}, arrays: mlx, inplace: true, params: {a: on}}
  program: {command: [python, k.py], env: {A: 1}, files: kernel.cpp}
  inductor: {baseline: inductor, params: {mode: max-autotune, form: written_out}}
  torch: {baseline: torch}
  mlx: {baseline: mlx}
  compiled: {baseline: mlx-compile}
  liger: {baseline: liger}
  copy: {baseline: copy}
identical: [shipped, swept]
compare: [shipped/copy]
protocol: {rounds: 7, blocks: 3, samples: 2, sample_ms: 0.5, margin: 0.05, seed: 9, cache: warm,
  timeout_s: 5, keep_mb: 1, shard_cases: 10, selection_rounds: 2, selection_blocks: 3}
"""


def names_of(kind):
    return [field.name for field in fields(kind)]


@pytest.mark.parametrize("line", COMMANDS)
def test_a_released_command_takes_its_flags(line):
    assert parse(line.split()).passed_on == []


def test_every_released_key_of_a_study_is_read(tmp_path, command):
    study = write_study(tmp_path, EVERY_KEY, k_py="def f(*inputs): ...")
    status, printed = command("run", study, "--dry-run")
    assert status == 0 and re.search(r"7 rounds.* 3 blocks.* 0\.5 ms", printed), printed


@pytest.mark.parametrize(("device", "family"), [("cuda", "triton"), ("metal", "metal")])
def test_the_released_devices_and_kernels_are_read(tmp_path, command, device, family):
    text = (
        f"{{name: gpu, device: {device}, ops: rope, shapes: 4x8, compare: a/b, "
        f"variants: {{a: {{kernel: {family}}}, b: {{baseline: copy}}}}}}"
    )
    status, printed = command("run", write_study(tmp_path, text), "--dry-run")
    assert status == 0 and f"gpu, on {device}" in printed, printed


def test_the_released_columns_come_first_and_in_order(released, command, tmp_path):
    (run,) = released.glob("provenance/sweep/*")
    assert command("report", run, "--out", tmp_path)[0] == 0
    for name, columns in (("summary.csv", SUMMARY_COLUMNS), ("sweeps.csv", SWEEPS_COLUMNS)):
        (file,) = tmp_path.glob(f"reports/*/*/{name}")
        assert file.read_text().startswith(columns)


def test_the_released_python_names_keep_their_shape():
    assert ",".join(names_of(kernelstudy.Row)).startswith(SUMMARY_COLUMNS)
    assert ",".join(names_of(kernelstudy.Sample)).startswith(SAMPLE_COLUMNS)
    assert names_of(kernelstudy.Results)[:5] == ["path", "digest", "quick", "failures", "summary"]
    inspect.signature(kernelstudy.Results.samples).bind(None)
    inspect.signature(kernelstudy.load_run).bind(path="run")
    run_study = inspect.signature(kernelstudy.run_study)
    run_study.bind("s", "out", quick=True, rounds=3, again=True, snakemake=[], describe_with="srun")
    run_study.bind(study="s", out="out")
    errors = kernelstudy.EvidenceError, kernelstudy.InputError, kernelstudy.MissingError
    assert [error.status for error in errors] == [1, 2, 3]
    assert all(issubclass(error, kernelstudy.KernelstudyError) for error in errors)
    assert kernelstudy.SNAKEFILE.is_file()
