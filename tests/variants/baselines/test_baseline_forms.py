"""A baseline is timed in the fastest of its forms, and each of them is the operator."""

from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
from passkit import fault_of
from studykit import kernelstudy, runs
from trustkit import try_study

from kernelstudy.engine.timing import fastest_form as choosing
from kernelstudy.method.judging import Finding
from kernelstudy.model.records import Build, Fault
from kernelstudy.model.study import Variant
from kernelstudy.problems.shipped import OPERATORS
from kernelstudy.store.folder import RunFolder
from kernelstudy.variants.baselines import mlx
from kernelstudy.variants.baselines.inductor import compiling
from kernelstudy.variants.baselines.inductor.forms import forms_of
from kernelstudy.variants.calls.functions import Function
from kernelstudy.variants.definition import Task, Workspace
from kernelstudy.variants.failures import Skip

torch = pytest.importorskip("torch")


def task_of(folder, op, shape, **params):
    problem = OPERATORS[op].problem(shape, "float32")
    variant = Variant("inductor", "baseline", {op: "inductor"}, params=params)
    return Task(variant, problem, "e2e", 1, "cpu", False, Workspace(folder, folder, folder))


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize(
    ("op", "shape", "names"),
    [
        ("layernorm", (5, 33), ["library", "written_out"]),
        ("cross_entropy", (40, 33), ["library", "written_out"]),
        ("rope", (5, 34), ["library", "rotate_half"]),
        ("softmax", (5, 33), ["library"]),
        *(
            pytest.param(
                "attention", (1, 4, 2, q, 9, 16, 16), ["library", "flex"], marks=pytest.mark.long
            )
            for q in (1, 5, 9)
        ),
    ],
)
def test_every_form_is_the_operator(tmp_path, op, shape, names):
    task = task_of(tmp_path, op, shape)
    forms = forms_of(task)
    assert list(forms) == names
    for make in forms.values():
        assert fault_of(Function(make(), "torch"), task.problem) is None


def test_inductor_is_traced_with_real_offsets(tmp_path):
    values, offsets = compiling._example_inputs(task_of(tmp_path, "ragged_softmax", (5, 33)))
    assert offsets[0] == 0 and offsets[-1] == len(values) and offsets.diff().max() == 33


@pytest.mark.parametrize(("op", "form"), [("layernorm", "written_out"), ("softmax", "library")])
def test_a_study_may_ask_for_one_form(tmp_path, op, form):
    assert list(forms_of(task_of(tmp_path, op, (5, 33), form="written_out"))) == [form]


@pytest.mark.parametrize(
    ("raised", "expected"),
    [
        ({"library": RuntimeError}, "written_out"),
        ({"library": KeyError, "written_out": RuntimeError}, KeyError),
        ({"written_out": Skip}, Skip),
    ],
)
def test_only_a_form_that_does_not_compile_is_left_out(tmp_path, monkeypatch, raised, expected):
    def build_form(task, form, inputs):
        if form in raised:
            raise raised[form]
        return Build()

    monkeypatch.setattr(compiling, "_build_form", build_form)
    task = task_of(tmp_path, "layernorm", (5, 33))
    if isinstance(expected, str):
        assert compiling.build(task) == Build(form=expected)
    else:
        with pytest.raises(expected):
            compiling.build(task)


def _off_by(distance):
    return Finding(2.0, 1, 1, Fault("wrong", "wrong output"), {"y": distance})


@pytest.mark.parametrize(
    ("findings", "kept", "timed"),
    [
        ([Finding(), Finding(), Finding()], "b", "abc"),
        ([Finding(), _off_by(0.5), Finding()], "b", "abc"),
        ([Finding(), _off_by(2.0), Finding()], "c", "ac"),
        ([_off_by(2.0)] * 3, "a", ""),
    ],
    ids=["all right", "the fastest is inexact", "the fastest is wrong", "all wrong"],
)
def test_the_pilot_keeps_the_fastest_right_form(monkeypatch, findings, kept, timed):
    a, b, c = (Build(binary=f"of {name}", form=name) for name in "abc")
    times_us = {"a": 3.0, "b": 1.0, "c": 2.0}
    monkeypatch.setattr(
        choosing, "times_in_turns", lambda _, forms, __: {name: times_us[name] for name in forms}
    )
    monkeypatch.setattr(choosing, "expected_stretches", lambda _: [])
    monkeypatch.setattr(choosing, "leeway_of", lambda _: {"y": 1.0})
    outcome = SimpleNamespace(variant="peer", build=replace(a, others=(b, c)), live=True)
    oracle = SimpleNamespace(verify=lambda _: findings)
    choosing.choose_form(MagicMock(), oracle, outcome, MagicMock())
    forms_us = {name: times_us[name] for name in timed}
    assert outcome.build == Build(binary=f"of {kept}", form=kept, forms_us=forms_us)


STUDY = """
name: forms
ops: [layernorm]
shapes: [17x65]
boundaries: [native, e2e]
variants:
  inductor: {baseline: inductor}
  copy: {baseline: copy}
compare: [inductor/copy]
protocol: {rounds: 1, blocks: 2, sample_ms: 0.05}
"""


@pytest.mark.long
def test_a_run_times_the_fastest_form_and_names_it(tmp_path):
    (tmp_path / "study.yaml").write_text(STUDY)
    done = kernelstudy("run", tmp_path / "study.yaml", "--out", tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    run, (tables,) = RunFolder(runs(tmp_path)[0]), tmp_path.glob("reports/*/*/tables.md")
    for pilot, round in zip(
        run.record("pilot", 0).cases, run.record("reported", 0, 0).cases, strict=True
    ):
        made = pilot.outcome("inductor").build
        assert list(made.forms_us) == ["library", "written_out"] and not made.others
        assert made.forms_us[made.form] == min(made.forms_us.values())
        assert round.outcome("inductor").build.binary == made.binary
        assert f"| inductor | {made.form} |" in tables.read_text()


@pytest.mark.long
def test_attentions_mask_is_an_input_of_the_graph_and_is_not_made_in_it(tmp_path):
    task = task_of(tmp_path, "attention", (1, 4, 2, 5, 9, 16, 16))
    inputs = [torch.randn(x.shape) for x in task.problem.inputs]
    compiled = compiling.compile_operator(task, "library", inputs)
    assert not compiled.stands_alone and "cpp_fused" not in compiled.wrappers[0]


@pytest.mark.parametrize("form", ["library", "written_out"])
@pytest.mark.parametrize("op", ["add_gelu", "gelu_residual"])
def test_each_of_mlxs_gelus_is_the_operator(tmp_path, op, form):
    pytest.importorskip("mlx.core")
    task = task_of(tmp_path, op, (17, 65))
    assert fault_of(mlx.load(task, Build(form=form)), task.problem) is None


def test_the_pilot_tries_mlxs_gelu_in_two_forms_and_its_norm_in_one(tmp_path):
    pytest.importorskip("mlx.core")
    study = STUDY.replace("[layernorm]", "[add_gelu, rmsnorm]").replace("native, ", "")
    (tmp_path / "study.yaml").write_text(study.replace("inductor", "mlx-compile"))
    gelu, norm, *_ = try_study(tmp_path / "study.yaml", tmp_path).outcomes("mlx-compile")
    assert list(gelu.build.forms_us) == ["library", "written_out"] and gelu.live
    assert not norm.build.forms_us and norm.live
