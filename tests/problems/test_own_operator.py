import gzip
import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file
from studykit import ROOT, SMALL_STUDY, kernelstudy, runs, summary_rows, write_study

from kernelstudy.audit.auditing import audit_run
from kernelstudy.base.errors import EvidenceError, InputError
from kernelstudy.model.dtypes import numpy_dtype
from kernelstudy.oracle.input_files import read_stored
from kernelstudy.problems.files.reading import read_operator
from kernelstudy.store.folder import RunFolder
from kernelstudy.store.seal import seal
from kernelstudy.study.freezing.snapshot import take_snapshot

MOMENTS = """
import os
import numpy as np

assert "AUDITING" not in os.environ
HARD = {"large": lambda x: x * 1e4}

def inputs(A, B, C):
    return {"x": (A, B, C)}

def domain(x):
    return abs(x) + 0.5

def reference(x):
    return np.log(x).sum(axis=2), x.max()
"""
VARIANTS = """
import numpy as np

def returning(x):
    return np.log(x).sum(axis=2), x.max()

def filling(x, out):
    out[0][...], out[1][...] = returning(x)

def half_precision(x):
    return np.log(x).astype(np.float16).sum(axis=2).astype(np.float32), x.max()

def wrong_second(x):
    return returning(x)[0], x[:-1].min()

def clipped(x):
    return returning(np.minimum(x, 100))

def one_output(x):
    return returning(x)[0]

calls = []
def stale_later(x):
    calls.append(returning(x) if len(calls) < 12 else calls[-1])
    return tuple(np.array(part) for part in calls[-1])
"""
MOMENTS_CPP = """
#include <math.h>
#include <stdint.h>
extern "C" void moments(void *const *b, const int64_t *d) {
  const float *x = (const float *)b[0];
  float *sums = (float *)b[1], *most = (float *)b[2];
  *most = 0;
  for (int64_t row = 0; row < d[0] * d[1] + OVERRUN; ++row) {
    sums[row] = 0;
    for (int64_t i = 0; i < d[2] && row < d[0] * d[1]; ++i, ++x)
      sums[row] += logf(*x), *most = fmaxf(*most, *x);
  }
}
"""
FAULTY = ["half_precision", "wrong_second", "clipped", "one_output", "stale_later"]
ENTRY = "  {0}: {{python: variants.py:{0}, arrays: numpy}}\n"
STUDY = f"""
name: own
ops: [moments.py]
shapes: [30x41x17]
variants:
  cpp: {{cpp: moments.cpp:moments, params: {{overrun: 0}}}}
  overrun: {{cpp: moments.cpp:moments, params: {{overrun: 1}}}}
  torch: {{baseline: torch}}
  filling: {{python: variants.py:filling, arrays: numpy, strided: true}}
{"".join(map(ENTRY.format, ["returning", *FAULTY]))}
compare: [{", ".join(f"{n}/cpp" for n in ["overrun", "torch", "filling", "returning", *FAULTY])}]
protocol: {{rounds: 2, blocks: 1, sample_ms: 0.05}}
"""


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    study = write_study(
        folder, STUDY, moments_py=MOMENTS, variants_py=VARIANTS, moments_cpp=MOMENTS_CPP
    )
    done = kernelstudy("run", study, "--out", folder)
    assert done.returncode == 1, done.stderr
    return folder


@pytest.mark.long
def test_honest_variants_of_an_operator_with_two_outputs_get_ratios(out):
    rows = {row["numerator"]: row for row in summary_rows(out)}
    assert float(rows["filling"]["ratio"]) > 0 and float(rows["returning"]["ratio"]) > 0
    assert rows["torch"]["verdict"] == "skipped" and "torch_form" in rows["torch"]["note"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("variant", "note"),
    [
        ("overrun", "past the end of the output0"),
        ("half_precision", "wrong output"),
        ("wrong_second", "output1 is"),
        ("clipped", "scenario: large"),
        ("one_output", "wrong type, dtype, shape"),
        ("stale_later", "wrong output"),
    ],
)
def test_faulty_variants_of_it_fail(out, variant, note):
    (row,) = (row for row in summary_rows(out) if row["numerator"] == variant)
    assert row["verdict"] == "failed" and note in row["note"]


@pytest.mark.long
def test_the_audit_uses_stored_values_and_never_runs_the_file(out, monkeypatch, tmp_path):
    monkeypatch.setenv("AUDITING", "1")
    assert audit_run(runs(out)[0]).audit.depth == "full"
    clone = shutil.copytree(runs(out)[0], tmp_path / "run", ignore=lambda *_: ["outputs"])
    assert audit_run(clone).audit.depth == "rows"


@pytest.mark.long
def test_an_output_that_the_stored_values_refute_fails_the_audit(out, tmp_path):
    run = shutil.copytree(runs(out)[0], tmp_path / "run")
    (file,) = run.glob("raw/pilot*")
    record = json.loads(gzip.decompress(file.read_bytes()))
    head, tail, *_ = record["cases"][0]["limits"]["stretches"]
    head["low"], head["high"] = tail["low"], tail["high"]
    file.write_bytes(gzip.compress(json.dumps(record).encode()))
    seal(RunFolder(run))
    with pytest.raises(EvidenceError, match=r"pilot.*fails the oracle"):
        audit_run(run)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def inputs(N): return {'x': (N,)}", r"study.yaml:2: op.py defines no reference"),
        ("def inputs(N): return {'x': N}\ndef reference(x): return x", "every input is a scalar"),
        ("def inputs(N): return [N]\ndef reference(x): return x", "must return a dict"),
        (
            "def inputs(N): return {'x': (N,), 'b': None}\ndef reference(x, b): return x",
            "b is None",
        ),
        ("def inputs(N): return {'x': (0,)}\ndef reference(x): return x", r"\(0,\) is not a shape"),
        ("def inputs(N): return {'x': (N,)}\ndef reference(x): return y", r"op.py:2: NameError"),
        ("def inputs(M, N): return {'x': (N,)}\ndef reference(", "SyntaxError"),
        ("def inputs(A, B, C): pass\ndef reference(x): pass", "Write AxBxC"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, source, message):
    text = SMALL_STUDY.replace("[rmsnorm]", "[op.py]").replace("17x65", "65")
    with pytest.raises(InputError, match=message):
        take_snapshot(write_study(tmp_path, text, op_py=source))


@pytest.mark.long
def test_the_matrix_product_example_passes_with_its_baselines():
    pytest.importorskip("torch")
    done = kernelstudy("check", ROOT / "examples/matmul/study.yaml")
    assert done.returncode == 0, done.stderr
    assert "skipped" not in done.stdout


SEES_THE_FILES = """
import numpy as np

def rmsnorm(x, w):
    assert (w == 3).all()
    return x / np.sqrt((x * x).mean(1, keepdims=True) + np.float32(1e-5)) * w

kept = []
def cached(x, w):
    kept.append(rmsnorm(x, w) if not kept or abs(x - 2).max() > 1 else kept[0])
    return kept[-1].copy()
"""


def with_files(folder, x):
    text = SMALL_STUDY.replace(
        "cpp: kernel.cpp:rmsnorm}\ncompare: [a/b]",
        """\
python: k.py:rmsnorm, arrays: numpy, waive: {mixed: it asserts its w}}
  c: {python: k.py:cached, arrays: numpy, waive: {mixed: it asserts its w}}
inputs: {x: x.npy, w: model.safetensors:norm.weight}
compare: [a/b, a/c]""",
    )
    study = write_study(folder, text, k_py=SEES_THE_FILES)
    np.save(folder / "x.npy", x)
    tensors = {"norm.weight": np.full(65, 3, numpy_dtype("bfloat16")), "other": np.zeros(2)}
    save_file(tensors, folder / "model.safetensors")
    return study


@pytest.mark.long
def test_inputs_from_files_reach_the_variants_and_still_expose_a_cached_answer(tmp_path):
    study = with_files(tmp_path, np.linspace(1.5, 2.5, 17 * 65).reshape(17, 65) ** 1.1)
    assert kernelstudy("run", study, "--out", tmp_path).returncode == 1
    honest, cached = summary_rows(tmp_path)
    assert float(honest["ratio"]) > 0
    assert cached["verdict"] == "failed"
    (run,) = runs(tmp_path)
    assert (run / "sources/inputs/x/x.npy").read_bytes() == (tmp_path / "x.npy").read_bytes()
    assert audit_run(run).audit.depth == "full"


@pytest.mark.parametrize(
    ("x", "message"),
    [(np.ones((65, 17)), "needs x of 17x65"), (np.array([{}], object), "x.npy cannot be read")],
)
def test_an_input_file_that_does_not_fit_is_refused_by_line(tmp_path, x, message):
    with pytest.raises(InputError, match=rf"study.yaml:8: .*{message}"):
        take_snapshot(with_files(tmp_path, x))


def test_a_file_of_several_tensors_needs_a_name(tmp_path):
    with_files(tmp_path, np.ones(1))
    with pytest.raises(ValueError, match=r"norm\.weight"):
        read_stored(tmp_path / "model.safetensors")


@pytest.mark.parametrize("skips_if", [False, True])
def test_a_flag_may_skip_an_update_in_place(tmp_path, skips_if):
    (tmp_path / "step.py").write_text(
        "from kernelstudy import Tensor\n"
        "def inputs(N): return {'p': Tensor((N,), mutated=True), 'flag': Tensor((), 'bool')}\n"
        f"def reference(p, flag): p *= 1 if flag == {skips_if} else 2\n"
    )
    assert read_operator(tmp_path / "step.py").problem((8,), "float32").mutated == [0]
