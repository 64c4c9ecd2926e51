"""Each scenario of use fails the fault that it is for, and passes honest code."""

import runpy
from functools import cache

import pytest
from studykit import ROOT
from trustkit import try_study

import kernelstudy
from kernelstudy.engine.messages import Request
from kernelstudy.engine.processes.activity_board import ActivityBoard
from kernelstudy.engine.scenarios.runner import compile_for_layouts
from kernelstudy.engine.scenarios.table import USES
from kernelstudy.engine.trial import Trial, Worker
from kernelstudy.live.timing.callers_process import CallersThreads
from kernelstudy.model.records import CaseRecord, Outcome
from kernelstudy.model.study import Study, Variant, case_of
from kernelstudy.problems import OPERATORS
from kernelstudy.report import scenarios
from kernelstudy.variants.calls.functions import Function
from kernelstudy.variants.definition import Kind, Workspace

torch = pytest.importorskip("torch")
GALLERY = ROOT / "examples/gallery"
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=[pytest.mark.cuda, needs_gpu])]
# test_modules.py tries these.
OF_MODULES = ("changed-weights", "hard-weights", "distinct-weights", "training-mode")
FAULTS = [
    ("uses", "ignores_row_stride", "column-slice"),
    ("uses", "ignores_column_stride", "transposed"),
    ("uses", "returns_one_buffer", "two-results"),
    ("uses", "keeps_its_input", "new-tensors"),
    ("uses", "plans_by_rows", "other-shapes"),
    ("backward", "shares_a_workspace", "two-forwards"),
    ("backward", "ignores_gradient_strides", "strided-grad"),
    ("backward", "ignores_a_stride_of_zero", "strided-grad"),
]


@pytest.fixture(scope="module", params=DEVICES)
def tried(request, tmp_path_factory):
    @cache
    def of(name):
        folder = tmp_path_factory.mktemp(name)
        for file in ("uses.py", "product.py"):
            (folder / file).write_text((GALLERY / file).read_text())
        text = (GALLERY / f"{name}.yaml").read_text()
        (folder / "study.yaml").write_text(f"{text}device: {request.param}\nboundaries: [e2e]\n")
        return try_study(folder / "study.yaml", folder)

    return of


def reproduce(fault, kernel):
    exec(fault.reproduction, {"kernel": kernel, "reference": functions()["honest"]})


def functions():
    return runpy.run_path(str(GALLERY / "uses.py"))


@pytest.mark.parametrize(("study", "variant", "scenario"), FAULTS)
def test_a_planted_fault_fails_in_its_scenario(tried, study, variant, scenario):
    fault = tried(study).fault(variant)
    assert fault and (fault.cause, fault.input_class) == ("wrong", scenario), fault


@pytest.mark.parametrize(("study", "variant", "scenario"), FAULTS)
def test_a_failures_lines_of_torch_reproduce_it(tried, study, variant, scenario):
    fault = tried(study).fault(variant)
    reproduce(fault, functions()["honest"])
    with pytest.raises(AssertionError, match="not close"):
        reproduce(fault, functions()[variant])


def test_honest_code_passes_every_scenario_that_applies(tried):
    ran = set()
    for study, variant in [("uses", "honest"), ("uses", "plans_by_shape"), ("backward", "honest")]:
        assert tried(study).passed(variant)
        outcome = tried(study).outcomes(variant)[0]
        assert not outcome.findings and not outcome.refused
        ran.update(outcome.scenarios)
    assert ran >= {scenario.name for scenario in USES} - {
        "guard-pages",
        "distribution",
        *OF_MODULES,
    }
    assert "two-forwards" not in tried("uses").outcomes("honest")[0].scenarios
    assert "other-shapes" not in tried("backward").outcomes("honest")[0].scenarios


def test_to_raise_on_a_layout_is_to_refuse_it_unless_it_was_promised(tried):
    assert tried("uses").passed("refuses_views")
    assert tried("uses").outcomes("refuses_views")[0].refused == ["column-slice", "transposed"]
    fault = tried("uses").fault("breaks_its_promise")
    assert (fault.cause, fault.input_class) == ("error", "column-slice")


def test_a_kept_tensor_fails_without_hard_values_too_and_may_be_waived(tmp_path):
    (tmp_path / "shift.py").write_text(
        "def inputs(M, N): return {'x': (M, N), 'b': (N,)}\n"
        "def reference(x, b): return x + b\n"
        "kept = {}\n"
        "def kernel(x, b): return x + kept.setdefault('b', b)\n"
        "HARD = {}\n"
    )
    keeps = "python: shift.py:kernel, arrays: numpy"
    (tmp_path / "study.yaml").write_text(
        "name: kept\nops: [shift.py]\nshapes: [3x8]\nboundaries: [e2e]\ncompare: [a/b]\n"
        f"variants:\n  a: {{{keeps}}}\n  b: {{{keeps}, waive: {{new-tensors: b is constant}}}}"
    )
    found = try_study(tmp_path / "study.yaml", tmp_path)
    assert found.fault("a").input_class == "new-tensors"
    assert found.passed("b")


def test_a_large_case_frees_memory_between_its_other_shapes(tmp_path):
    """Memory is freed during the variant's turn, which must not stop its process."""
    (tmp_path / "twice.py").write_text(
        "def inputs(M, N): return {'x': (M, N)}\n"
        "def reference(x): return 2 * x\n"
        "def kernel(x): return x + x\n"
        "HARD, TOLERANCE = {}, {'rtol': 1e-6, 'atol': 0}\n"
    )
    (tmp_path / "study.yaml").write_text(
        "name: large\nops: [twice.py]\nshapes: [3x8, 2100x4096]\nboundaries: [e2e]\n"
        "variants:\n  a: {python: twice.py:kernel, arrays: numpy}\n  b: {baseline: copy}\n"
        "compare: [a/b]\nprotocol: {timeout_s: 2}"
    )
    found = try_study(tmp_path / "study.yaml", tmp_path)
    assert found.passed("a") and "other-shapes" in found.outcomes("a")[0].scenarios


SUMS_IN_TURN = """
import torch

class AddBias(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, b):
        return x + b

    @staticmethod
    def backward(ctx, dy):
        shares = sum(dy.reshape(128, 128, -1).unbind())
        return dy.clone(), shares.double().sum(0).float()

def layernorm(x, w, b):
    return AddBias.apply(torch.nn.functional.layer_norm(x, w.shape) * w, b)
"""


def test_an_expanded_gradient_passes_a_kernel_whose_programs_each_add_many_rows(tmp_path):
    """As on a GPU, 128 programs add 128 rows each in float32, and the rows are now all equal."""
    (tmp_path / "sums.py").write_text(SUMS_IN_TURN)
    (tmp_path / "study.yaml").write_text(
        "name: sums\nops: [layernorm]\nshapes: [16384x32]\npasses: [backward]\nboundaries: [e2e]\n"
        "variants:\n  a: {python: sums.py:layernorm}\n  b: {baseline: copy}\ncompare: [a/b]\n"
    )
    found = try_study(tmp_path / "study.yaml", tmp_path)
    assert found.passed("a") and "strided-grad" in found.outcomes("a")[0].scenarios


def takes_channels_last_for_dense(x):
    if not x.movedim(1, -1).is_contiguous():
        x = x.contiguous()
    return 2 * x.as_strided((x.numel(),), (1,)).view(x.shape)


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (1, 3, 2, 4, 5)])
def test_channels_last_is_tried_and_reproduced(shape):
    torch.manual_seed(0)
    variants = {"faulty": takes_channels_last_for_dense, "honest": lambda x: x + x}
    faults = kernelstudy.bench(variants, torch.randn(shape))._results.histories[0].faults()
    assert {name: fault.input_class for name, fault in faults.items()} == {"faulty": "transposed"}
    lines, honest = faults["faulty"].reproduction, variants["honest"]
    exec(lines, {"kernel": honest, "reference": honest})
    with pytest.raises(AssertionError, match="not close"):
        exec(lines, {"kernel": takes_channels_last_for_dense, "reference": honest})


def test_a_sum_may_be_less_exact_on_reordered_memory_but_not_in_bfloat16():
    def mean_of(x):
        return x.mean((0, 2, 3))

    def serial(x):
        if x.stride(1) != 1:
            return mean_of(x)
        terms = x.movedim(1, -1).flatten(0, 2).numpy()
        return torch.from_numpy(terms.cumsum(0)[-1] / len(terms))

    def in_bfloat16(x):
        return mean_of(x if x.stride(1) != 1 else x.bfloat16()).float()

    torch.manual_seed(0)
    x = 1.3 + torch.rand(4, 3, 128, 128) / 500
    variants = {"serial": serial, "coarse": in_bfloat16, "torch": mean_of}
    faults = kernelstudy.bench(variants, x, reference=mean_of)._results.histories[0].faults()
    assert {name: fault.input_class for name, fault in faults.items()} == {"coarse": "transposed"}


def test_the_report_lists_only_what_ran(tried):
    assert tried("uses").passed("waives_slices")
    pilots = {"first": tried("uses").pilot[0]}
    lines = {
        name: [x for x in scenarios.that_ran(pilots) if name in x] for name in ("honest", "waives")
    }
    assert "column-slice" in lines["honest"][0] and "column-slice" not in lines["waives"][0]
    (refusal,) = scenarios.refusals(pilots)
    assert "refuses_views" in refusal


def test_a_declared_overwrite_of_the_gradient_keeps_its_time_and_is_named(tried):
    assert tried("backward").passed("overwrites_gradient")
    (finding,) = tried("backward").outcomes("overwrites_gradient")[0].findings
    assert finding.input_class == "reused-grad"


@pytest.mark.parametrize("device", DEVICES)
def test_bench_runs_the_scenarios_that_need_no_other_values(device):
    own = functions()
    names = ["ignores_row_stride", "returns_one_buffer", "refuses_views", "honest"]
    variants = {name: own[name] for name in names}
    x, w = torch.randn(6, 8, device=device), torch.randn(5, 8, device=device)
    result = kernelstudy.bench(variants, x, w)
    (failure,) = result.failures
    assert failure.startswith("ignores_row_stride") and "column-slice" in failure
    assert not kernelstudy.bench(variants, x, w, vary=False).failures


@pytest.mark.parametrize(("most_bytes", "rows"), [(2 << 20, [5000]), (400_000, [1250]), (64, [])])
def test_a_build_on_a_gpu_meets_each_layout_on_as_many_rows_as_fit(
    tmp_path, monkeypatch, most_bytes, rows
):
    """Here the variant is NumPy's, and the build is asked for directly."""
    monkeypatch.setattr("kernelstudy.engine.scenarios.runner._MOST_BUILD_BYTES", most_bytes)
    seen = set()

    def rmsnorm(x, w):
        seen.add((len(x), x.flags.c_contiguous, x.flags.f_contiguous))
        return x

    case = case_of(OPERATORS["rmsnorm"].problem((5000, 33), "float32"), "e2e", 1)
    variant = Variant("a", "python", {"rmsnorm": "a.py:a"}, arrays="numpy")
    record = CaseRecord(case.id, [Outcome("a")])
    study = Study("few", "", "cpu", (case,), (variant,), ())
    request = Request(study, Workspace(tmp_path, tmp_path, tmp_path), "build", 0, [record])
    kind = Kind(lambda task, build: Function(rmsnorm, "numpy"), is_function=True)
    worker = Worker(request, ActivityBoard(-1), CallersThreads(), {}, 0, kind_of=lambda *_: kind)
    compile_for_layouts(Trial(worker, case, record))
    assert seen == {(count, False, turned) for count in rows for turned in (False, True)}
    assert record.outcomes[0].live and not record.outcomes[0].scenarios


@pytest.mark.parametrize("device", DEVICES)
def test_bench_passes_a_packed_weight_only_if_it_follows_changes(device):
    def packing(key):
        packed = {}

        def kernel(x, w):
            if key(w) not in packed:
                packed[key(w)] = w, w.T.clone()
            return x @ packed[key(w)][1]

        return kernel

    variants = {"once": packing(id), "by_version": packing(lambda w: (id(w), w._version))}
    x, w = torch.randn(4, 64, device=device), torch.randn(64, 64, device=device)
    (failure,) = kernelstudy.bench(variants | {"plain": lambda x, w: x @ w.T}, x, w).failures
    assert failure.startswith("once")
