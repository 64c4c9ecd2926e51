"""The study that a profile writes."""

from dataclasses import replace

import numpy as np
import pytest

import kernelstudy
from kernelstudy.base.modules import load_module
from kernelstudy.model.dtypes import as_tensor
from kernelstudy.oracle.inputs import Inputs
from kernelstudy.problems.files.reading import read_operator
from kernelstudy.study.parsing.study_file import read_study

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


def replayed(folder, name, step, *args):
    """The study of one entry, its operator's function, and the inputs that a run would draw."""
    profile = kernelstudy.capture(step, *args)
    study = read_study(profile.write_study(folder, top=1, only=name))
    (case,) = study.cases
    file = folder / f"{case.op}.py"
    arrays = Inputs(case.problem, operator=read_operator(file)).arrays("timed")
    return study, load_module(file).torch_form, [as_tensor(np.array(x)) for x in arrays]


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x,
        lambda x: x[0, 0].t(),
        lambda x: x.permute(2, 0, 3, 1),
        lambda x: x[..., :2].transpose(1, 2),
        lambda x: x[:1, :, :1].expand(6, 3, 7, 5),
        lambda x: x.contiguous(memory_format=torch.channels_last),
    ],
)
def test_an_operator_gets_the_strides_that_it_had(view):
    from kernelstudy.profiling.recorder import value_of
    from kernelstudy.profiling.replay.layouts import stored_form, stored_values

    wanted = view(torch.randn(2, 3, 4, 5))
    _, code = stored_form(value_of(wanted))
    made = eval(f"x{code}", {"x": stored_values(value_of(wanted), wanted)})
    assert torch.equal(made, wanted)
    assert (made.shape, made.stride()) == (wanted.shape, wanted.stride())


def test_scalars_and_strings_are_the_models_own(tmp_path):
    x = torch.randn(5, 7)
    _, form, (y,) = replayed(tmp_path, "gelu", lambda: F.gelu(x, approximate="tanh"))
    assert torch.equal(form(y), F.gelu(y, approximate="tanh"))


def test_a_module_is_replayed_whole_beside_the_shipped_kernel_and_without_its_weights(tmp_path):
    norm = nn.RMSNorm(24, eps=1e-3).requires_grad_(False)
    norm.weight.fill_(0.123456)
    study, form, (x, weight) = replayed(tmp_path, "RMSNorm", norm, torch.randn(2, 5, 24))
    torch.testing.assert_close(form(x, weight, 1e-3), F.rms_norm(x, [24], weight, 1e-3))
    assert [variant.name for variant in study.variants] == ["mine", "shipped", "inductor", "torch"]
    assert study.cases[0].shape == (10, 24)
    assert study.cases[0].problem.scalars[0].value == pytest.approx(1e-3)
    assert not any("12345" in file.read_text() for file in tmp_path.glob("*.py"))


class Written(nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.formula, self.w = formula, nn.Parameter(torch.ones(8, dtype=torch.half), False)
        self.b = nn.Parameter(self.w.clone(), False)

    def forward(self, x):
        def r(x, keepdim=True, alpha=1):
            return x.pow(2).mean(-1, keepdim).add(1e-6, alpha=alpha).rsqrt()

        return eval(self.formula, {"x": x, "w": self.w, "b": self.b, "r": r, "F": F})


@pytest.mark.parametrize(
    ("formula", "is_shipped"),
    [
        ("x * r(x) * w", True),
        ("w * ((y := x.float()) * r(y)).half()", True),
        ("r(x) * w * x", True),
        ("r(x) * w * w", False),
        ("(s := r(x)) * (s * w)", False),
        ("[y := x * r(x), y * w][0]", False),
        ("x * r(x, keepdim=False) * w", False),
        ("x * r(x, alpha=9) * w", False),
        ("x.mul_(r(x)).mul_(w)", False),
        ("(x * r(x)).int().half() * w", False),
        ("F.softmax(x.float(), -1).half()", True),
        ("F.softmax(x.int().half(), -1)", False),
        ("F.layer_norm(x.float(), [8], w.float(), b.float()).half()", True),
        ("F.layer_norm(x.float(), [8], bias=b.float(), weight=w.float()).half()", False),
    ],
)
def test_a_shipped_kernel_needs_the_same_formula_and_not_just_its_operators(formula, is_shipped):
    from kernelstudy.profiling.recorder import Recorder
    from kernelstudy.profiling.replay.source import replay_of

    recorder = Recorder(Written(formula), [torch.randn(8, 8).half()], {})
    recorder.record()
    (recording,) = recorder.recordings.values()
    assert bool(replay_of(recording, "float16").shipped) == is_shipped


def test_other_mathematics_gets_no_shipped_kernel(tmp_path):
    study, _, _ = replayed(tmp_path, "softmax", lambda x: x.softmax(0), torch.randn(6, 6))
    assert "shipped" not in [variant.name for variant in study.variants]


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("embedding", lambda table, ids: F.embedding(ids, table)),
        ("index", lambda table, ids: table.t()[:, ids]),
        ("gather", lambda table, ids: table.gather(0, ids.view(-1, 2))),
        ("nll_loss", lambda table, ids: F.nll_loss(table[:, :1].t().expand(200, 3), ids)),
        ("embedding_bag", lambda table, ids: F.embedding_bag(ids, table, torch.tensor([0, 9, 50]))),
    ],
)
def test_indices_are_valid_and_not_the_models(tmp_path, name, step):
    _, form, inputs = replayed(tmp_path, name, step, torch.randn(3, 5), torch.ones(200).long())
    assert inputs[1].unique().tolist() == [0, 1, 2]
    assert form(*inputs).isfinite().all()


def test_an_update_in_place_stays_one(tmp_path):
    study, _, _ = replayed(tmp_path, "add_", lambda x, y: x.add_(y), *torch.randn(2, 5, 7))
    problem = study.cases[0].problem
    assert [operand.role for operand in problem.inputs] == ["mutated", "input"]


def test_a_larger_entry_that_is_left_out_is_listed_and_no_file_is_overwritten(tmp_path):
    profile = kernelstudy.capture(lambda x: x.nonzero().sum() + x.exp(), torch.randn(9, 9))
    by_name = {entry.name: entry for entry in profile.operators}
    profile.operators[:] = [by_name["aten::nonzero"], by_name["aten::exp"]]
    assert by_name["aten::nonzero"].obstacle in profile.write_study(tmp_path / "a").read_text()
    (tmp_path / "mine.py").write_text("kept")
    for folder, top in [(tmp_path, 1), (tmp_path / "b", 0)]:
        with pytest.raises(kernelstudy.InputError):
            profile.write_study(folder, top)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "mine.py"]
    assert (tmp_path / "mine.py").read_text() == "kept"


def test_the_models_values_are_stored_if_asked_for_as_they_were_before_the_call(tmp_path):
    layer, x = nn.Linear(7, 3).requires_grad_(False), torch.randn(5, 7)

    def step():
        return layer(x).relu_()

    profile = kernelstudy.capture(step)
    assert not list(profile.write_study(tmp_path / "plain").parent.glob("*.safetensors"))
    with pytest.raises(kernelstudy.InputError):
        profile.write_study(tmp_path, values_from=lambda: layer(x[:2]))
    given = {}
    for case in read_study(profile.write_study(tmp_path, values_from=step)).cases:
        operator = read_operator(tmp_path / f"{case.op}.py")
        arrays = Inputs(case.problem, operator=operator).arrays("timed")
        given[case.op] = [as_tensor(np.array(array)) for array in arrays]
    wanted = {"addmm_1": [layer.bias, x, layer.weight], "relu_1": [layer(x)]}
    torch.testing.assert_close(given, wanted, rtol=0, atol=0)


def test_the_stored_key_of_attention_is_not_taken_for_a_credential(tmp_path):
    q, k, v = torch.randn(3, 1, 2, 5, 8)

    def step():
        return nn.functional.scaled_dot_product_attention(q, k, v)

    study = kernelstudy.capture(step).write_study(tmp_path, only="attention", values_from=step)
    (case,) = read_study(study).cases
    assert [x.source.tensor for x in case.problem.inputs] == ["query_1", "key_1", "value_1"]


@pytest.mark.parametrize(
    ("device", "in_the_model_us", "reason"),
    [
        *[("cpu", 110, None), ("cpu", 200, "EVICTED"), ("cpu", 500, "FRESH_PAGES")],
        *[("cpu", 900, "UNKNOWN"), ("cpu", 82, "UNKNOWN")],
        *[("cuda", 290, None), ("cuda", 200, "IN_L2"), ("cuda", 50, "UNKNOWN")],
        ("cuda", 500, "UNKNOWN"),
    ],
)
def test_a_replay_that_is_off_gets_only_a_reason_that_reaches_the_models_time(
    tmp_path, monkeypatch, device, in_the_model_us, reason
):
    from kernelstudy.profiling.replay import fidelity, study_folder

    alone = fidelity.Alone(device, warm_us=100, cold_us=300, fresh_us=600)
    assert alone.reason(in_the_model_us) == (reason and fidelity.Reason[reason])
    monkeypatch.setattr(study_folder, "time_alone", lambda *_: alone)
    profile = kernelstudy.capture(torch.exp, torch.randn(9))
    profile.operators[:] = [replace(profile.operators[0], time_us=in_the_model_us)]
    assert ("exp_1.py  #" in profile.write_study(tmp_path).read_text()) == bool(reason)
