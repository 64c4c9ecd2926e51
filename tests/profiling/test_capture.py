"""`capture` of a step that runs here."""

import copy
import random
import sys
import types

import pytest

import kernelstudy
from kernelstudy.base.errors import InputError
from kernelstudy.live.state import State

torch = pytest.importorskip("torch")
nn = torch.nn


class Norm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x):
        return self.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))


def small_model():
    return nn.Sequential(nn.Linear(8, 8), Norm(8), nn.Linear(8, 8), Norm(8), nn.Linear(8, 3))


def calls_of(profile):
    return {(entry.name, entry.shapes): entry.calls for entry in profile.operators}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_calls_of_the_same_shapes_are_one_entry_and_no_time_counts_twice(mode):
    model, x = small_model(), torch.randn(5, 8)
    with mode():
        profile = kernelstudy.capture(model, x)
    assert {key: calls for key, calls in calls_of(profile).items() if key[0] != "aten::t"} == {
        ("aten::addmm", ((8,), (5, 8), (8, 8))): 2,
        ("aten::addmm", ((3,), (5, 8), (8, 3))): 1,
        ("Norm", ((5, 8), (8,))): 2,
    }
    times = [entry.time_us for entry in profile.operators]
    assert times == sorted(times, reverse=True)
    assert 0 < sum(entry.share for entry in profile.operators) <= 1 + 1e-9
    assert {entry.name for entry in profile.operators if entry.obstacle} == {"aten::t"}
    assert "Norm" in str(profile) and "<table" in profile._repr_html_()
    assert callable(kernelstudy.capture)


def test_a_modules_code_is_the_same_with_and_without_gradients(tmp_path):
    class Gate(torch.nn.Module):
        def forward(self, x):
            return x * x.exp().tanh()

    for wanted in (True, False):
        profile = kernelstudy.capture(Gate(), torch.randn(4, 8, requires_grad=wanted))
        profile.write_study(tmp_path / str(wanted))
    with_them, without = (file.read_text() for file in tmp_path.glob("*/mine.py"))
    assert with_them == without and "tanh" in without


def test_a_composite_operator_that_does_its_own_work_is_an_entry_and_is_replayed(tmp_path):
    profile = kernelstudy.capture(nn.MaxPool1d(65, 1, 32), torch.randn(2, 24, 1001))
    assert [entry.name for entry in profile.operators] == ["aten::max_pool1d"]
    profile.write_study(tmp_path)
    assert "kernel_size=[65]" in (tmp_path / "mine.py").read_text()


def test_a_modules_function_takes_its_arguments_and_then_its_weights(tmp_path):
    class Snake(Norm):
        def forward(self, x):
            return (self.weight * x).sin() + x

    kernelstudy.capture(Snake(8), torch.randn(4, 8)).write_study(tmp_path)
    assert "def Snake_1(x, weight):" in (tmp_path / "mine.py").read_text()


def test_a_module_under_vmap_is_listed_as_its_operators():
    profile = kernelstudy.capture(torch.vmap(Norm(8)), torch.randn(3, 4, 8))
    assert {"aten::rsqrt", "aten::mean"} <= {entry.name for entry in profile.operators}


def test_a_backward_pass_has_entries_of_its_own():
    model = nn.Sequential(nn.Linear(8, 6), nn.GELU())
    profile = kernelstudy.capture(lambda step: model(step).sum().backward(), step=torch.randn(5, 8))
    assert calls_of(profile)["aten::gelu_backward", ((5, 6), (5, 6))] == 1


@pytest.mark.parametrize(("every", "fails"), [(1, False), (3, False), (1, True)])
def test_a_training_step_leaves_model_optimizer_and_generators_as_they_were(every, fails):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros(()))

        def forward(self, x):
            self.count = self.count + 1
            return x

    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), Counter())
    optimizer, x, calls = torch.optim.Adam(model.parameters()), torch.randn(6, 4), []
    model(x).square().sum().backward()
    optimizer.step()
    model[0].bias.grad = None
    model.eval()

    def step(x):
        calls.append(random.random())
        optimizer.zero_grad()
        model.train()(x[1:].mul_(2)).square().sum().backward()
        if len(calls) % every == 0:
            optimizer.step()
        if fails:
            raise KeyError

    def state():
        grads = [parameter.grad for parameter in model.parameters()]
        return [
            model.state_dict(),
            optimizer.state_dict()["state"],
            grads,
            x,
            torch.get_rng_state(),
        ]

    before, python_state = copy.deepcopy(state()), random.getstate()
    if fails:
        with pytest.raises(KeyError):
            kernelstudy.capture(step, x)
    else:
        kernelstudy.capture(step, x)
    torch.testing.assert_close(state(), before, rtol=0, atol=0)
    assert random.getstate() == python_state and len(calls) <= 10
    assert not any(m.training or m._forward_hooks or m._forward_pre_hooks for m in model.modules())


def test_weights_are_copied_only_if_they_are_written_and_are_then_restored(monkeypatch):
    class Tagged(nn.Parameter):
        pass

    model, saved, save = nn.Linear(4, 4), [], State.save_values
    monkeypatch.setattr(State, "save_values", lambda *given: (saved.append(given), save(*given)))
    model.tagged = Tagged(torch.ones(4))
    before = copy.deepcopy(model.state_dict())
    kernelstudy.capture(
        lambda: (model.weight.data[0].add_(model.bias.data), model.tagged.data.neg_())
    )
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert [place for _, place in saved] == [id(model.weight)]


def test_weights_that_only_a_later_call_updates_by_hand_are_restored():
    model, calls = nn.Linear(4, 4), []

    def step(x):
        calls.append(None)
        model(x).square().sum().backward()
        if len(calls) % 3 == 0:
            for weight in model.parameters():
                weight.detach().sub_(weight.grad, alpha=0.01)
            model.zero_grad()

    before = copy.deepcopy(model.state_dict())
    kernelstudy.capture(step, torch.randn(6, 4))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_an_argument_that_grows_as_a_kv_cache_does_is_the_same_in_each_call():
    class Cache:
        def __init__(self):
            self.keys = torch.randn(3, 4)

    def step(cache, new):
        cache.keys = torch.cat([cache.keys, new])

    profile = kernelstudy.capture(step, cache := Cache(), torch.randn(1, 4))
    (entry,) = (entry for entry in profile.operators if entry.name == "aten::cat")
    assert (entry.shapes, entry.dtypes) == (((3, 4), (1, 4)), ("float32", "float32"))
    assert cache.keys.shape == (3, 4)


def test_what_cannot_be_replayed_has_a_reason():
    class Outside(nn.Module):
        def forward(self, x):
            y = torch.empty_like(x)
            y.numpy()[:] = (x + 1).numpy()
            return y * 2

    outside, sparse = Outside(), torch.eye(4).to_sparse()

    def step(x):
        return outside(x), x.nonzero(), torch.rand_like(x), x[0, 0].item(), sparse * 2

    profile = kernelstudy.capture(step, torch.randn(4, 4))
    names = {entry.name for entry in profile.operators}
    assert names >= {"Outside", "aten::nonzero", "aten::rand_like", "aten::mul"}
    assert [entry for entry in profile.operators if not entry.obstacle] == []


@pytest.mark.filterwarnings("error:.*global hooks")
def test_a_compiled_model_stays_compiled():
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    model, x = torch.compile(small_model(), backend=backend), torch.randn(5, 8)
    profile = kernelstudy.capture(model, x)
    model(x)
    assert len(graphs) == 1
    assert calls_of(profile)["aten::addmm", ((8,), (5, 8), (8, 8))] == 2


def test_bad_use_is_refused():
    with pytest.raises(kernelstudy.InputError):
        kernelstudy.capture(torch.ones(3))
    with torch.autograd.profiler.profile(), pytest.raises(kernelstudy.InputError):
        kernelstudy.capture(lambda: None)


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu_entries_have_their_kernels_times_and_their_study_runs(tmp_path):
    model = nn.Sequential(nn.Linear(512, 512), Norm(512), nn.LayerNorm(512))
    model, x = (
        model.to("cuda", torch.bfloat16),
        torch.randn(2, 4, 64, 512).to("cuda", torch.bfloat16),
    )

    def step():
        y = model(x)[..., :64]
        nn.functional.scaled_dot_product_attention(y, y, y, is_causal=True).sum().backward()

    profile = kernelstudy.capture(step)
    names = [entry.name for entry in profile.operators]
    assert profile.device == "cuda" and {"Norm", "aten::addmm", "aten::mm"} <= set(names)
    assert "aten::t" not in names and all(n == "Norm" or "aten::" in n for n in names)
    wanted = [e for e in profile.operators if e.name == "Norm" or "attention" in e.name]
    profile.operators[:] = wanted
    results = kernelstudy.run_study(profile.write_study(tmp_path / "study"), tmp_path, quick=True)
    assert not results.failures and len({row.case for row in results.summary}) == 3
    assert {found.variant for found in results.predictions} == {"mine", "shipped", "inductor"}


_HELPER = """
def train(x):
    calls.append(None)
    model.zero_grad()
    model.train()(x).square().sum().backward()
    if len(calls) % every == 0:
        optimizer.step()
        scheduler.step()
"""


@pytest.mark.parametrize("every", [1, 3])
@pytest.mark.parametrize("route", ["global", "attribute", "submodule", "import"])
def test_a_model_is_left_as_it_was_however_the_step_reaches_it(route, every, monkeypatch):
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    optimizer, x = torch.optim.Adam(model.parameters()), torch.randn(6, 4)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    model(x).square().sum().backward()
    optimizer.step()
    model.eval()
    package, helper = types.ModuleType("package"), types.ModuleType("training_helper")
    package.__file__, helper.__file__, package.helper = "package.py", "helper.py", helper
    vars(helper).update(model=model, optimizer=optimizer, scheduler=scheduler, calls=[])
    helper.every = every
    exec(_HELPER, vars(helper))
    monkeypatch.setitem(sys.modules, helper.__name__, helper)
    owner = types.SimpleNamespace(helper=helper)
    step = {
        "global": helper.train,
        "attribute": lambda x: owner.helper.train(x),
        "submodule": lambda x: package.helper.train(x),
        "import": lambda x: __import__("training_helper").train(x),
    }[route]

    def state():
        return [
            model.state_dict(),
            [parameter.grad for parameter in model.parameters()],
            optimizer.state_dict()["state"],
            [optimizer.param_groups[0]["lr"], scheduler.last_epoch],
            [module.training for module in model.modules()],
        ]

    before = copy.deepcopy(state())
    kernelstudy.capture(step, x)
    torch.testing.assert_close(state(), before, rtol=0, atol=0)
    assert len(helper.calls) == 7 and sys.getprofile() is None


def test_an_argument_that_contains_itself_and_a_step_that_exits_are_refused():
    (batch := [torch.ones(3)]).append(batch)
    with pytest.raises(InputError, match="contains itself"):
        kernelstudy.capture(lambda batch: batch[0] * 2, batch)
    with pytest.raises(InputError, match=r"sys\.exit\(0\)"):
        kernelstudy.capture(lambda: sys.exit(0))
