"""Modules, backward passes, dropout and optimizers."""

import copy
from types import SimpleNamespace

import pytest

import kernelstudy
from kernelstudy import bench

torch = pytest.importorskip("torch")

from kernelstudy.live.calls.backward import Seeds, with_backward  # noqa: E402
from kernelstudy.oracle.measured import of_torch  # noqa: E402
from kernelstudy.oracle.measured.call import Call  # noqa: E402

nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.usefixtures("short_protocol")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
ON_CUDA = [pytest.mark.cuda, needs_gpu]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=ON_CUDA)])
def device(request):
    torch.manual_seed(0)
    return request.param


def failed(result):
    return [failure.partition(":")[0] for failure in result.failures]


def network(device, *middle):
    layers = nn.Linear(16, 32), nn.BatchNorm1d(32), nn.GELU(), *middle, nn.Linear(32, 8)
    return nn.Sequential(*layers).to(device)


def seen(model):
    gradients = [p.grad if p.grad is None else p.grad.tolist() for p in model.parameters()]
    tensors = [(x.data_ptr(), x.tolist()) for x in model.state_dict().values()]
    return tensors, gradients, [module.training for module in model.modules()]


class HalfGradient(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, gradient: gradient / 2)


@pytest.mark.parametrize("with_reference", [True, False])
def test_backward_checks_the_gradients_of_arguments(device, with_reference):
    variants = {
        "a": lambda x, w: x * x.sigmoid() * w,
        "half": lambda x, w: F.silu(x) * HalfGradient.apply(w),
        "none": lambda x, w: F.silu(x.detach()) * w,
        "b": lambda x, w: F.silu(x) * w,
    }
    x, w = (torch.randn(shape, device=device, requires_grad=True) for shape in ((9, 40), (40,)))
    with torch.no_grad():
        result = bench(
            variants, x, w, backward=True, reference=variants["b"] if with_reference else None
        )
    assert failed(result) == ["half", "none"] and result.summary[-1].ratio
    assert "argument2.grad" in result.failures[0] and x.grad is None


@pytest.mark.parametrize("with_reference", [True, False])
def test_backward_checks_each_modules_own_parameters_and_leaves_them(device, with_reference):
    old, x = network(device), torch.randn(24, 16, device=device)
    new, wrong = copy.deepcopy(old), copy.deepcopy(old)
    wrong[0].register_forward_hook(lambda module, given, y: HalfGradient.apply(y))
    old(x).square().sum().backward()
    before = list(map(seen, (new, wrong, old)))
    variants = {"new": new, "wrong": wrong, "old": old}
    result = bench(variants, x, backward=True, reference=old if with_reference else None)
    assert failed(result) == ["wrong"] and result.summary[-1].ratio
    assert "0.weight.grad" in result.failures[0]
    assert "no float64 results" not in " ".join(str(result).split())
    assert list(map(seen, (new, wrong, old))) == before


def test_matching_results_get_the_same_gradient(device):
    variants = {
        "reordered": lambda x: {"lse": x.exp(), "y": 2 * x},
        "tuple": lambda x: (2 * x, x.exp()),
        "dict": lambda x: {"y": 2 * x, "lse": x.exp()},
    }
    x = torch.randn(8, 40, device=device, requires_grad=True)
    assert not bench(variants, x, backward=True).failures


def test_a_callable_may_make_its_argument_require_a_gradient(device):
    def derivative(x):
        return torch.autograd.grad(x.requires_grad_().sin().sum(), x)[0]

    x = torch.randn(8, 40, device=device)
    assert not bench({"autograd": derivative, "cos": torch.cos}, x).failures


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_frozen_module_is_compared_with_its_original(device):
    model = network(device).eval()
    variants = {"frozen": torch.jit.freeze(torch.jit.script(model)), "eager": model}
    assert bench(variants, torch.randn(24, 16, device=device), reference=model).summary[0].ratio


def test_backward_needs_something_to_differentiate():
    with pytest.raises(kernelstudy.InputError, match="requires_grad_"):
        bench({"a": torch.exp, "b": torch.exp}, torch.randn(8), backward=True)


def test_dropout_is_checked_from_the_same_state(device):
    def dropout(x):
        return F.dropout(x, 0.25)

    variants = {"a": nn.Dropout(0.25), "zeros": lambda x: 0 * x, "none": torch.clone, "b": dropout}
    x, state = torch.randn(16, 65, device=device, requires_grad=True), torch.get_rng_state()
    result = bench(variants, x, reference=dropout, backward=True)
    assert failed(result) == ["zeros", "none"] and result.summary[-1].ratio
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("is_shared", [True, False])
@pytest.mark.parametrize("is_warm", [True, False])
def test_a_step_is_checked_on_the_weights_that_it_leaves(device, is_shared, is_warm):
    first = nn.Sequential(nn.Linear(16, 32), nn.Dropout(0.1), nn.Linear(32, 8)).to(device)
    x, made = torch.randn(24, 16, device=device), []

    def stepping(**options):
        model = first if is_shared else copy.deepcopy(first)
        optimizer = torch.optim.AdamW(model.parameters(), **options)
        if is_warm:
            weights = copy.deepcopy(model.state_dict())
            for p in model.parameters():
                p.grad = torch.ones_like(p)
            optimizer.step()
            model.load_state_dict(weights)
        made.append((model, optimizer))

        def step(x):
            optimizer.zero_grad()
            (loss := model(x).square().mean()).backward()
            optimizer.step()
            return loss.item()

        return step

    def everything():
        return [(seen(model), repr(optimizer.state_dict())) for model, optimizer in made]

    variants = {
        "foreach": stepping(foreach=True),
        "rate": stepping(lr=2e-3),
        "loop": stepping(foreach=False),
    }
    before = everything()
    result = bench(variants, x)
    assert failed(result) == ["rate"] and result.summary[-1].ratio
    assert everything() == before


def test_optimizers_alone_are_compared(device):
    def stepping(**options):
        weights = nn.Parameter(start.clone())
        weights.grad = gradient.clone()
        return torch.optim.SGD([weights], momentum=0.9, **options).step

    start, gradient = torch.randn(2, 40, 9, device=device)
    variants = {"a": stepping(foreach=True), "nesterov": stepping(nesterov=True), "b": stepping()}
    assert failed(bench(variants)) == ["nesterov"]


def test_an_optimizers_history_is_restored(device):
    model, x = nn.Linear(16, 8, device=device), torch.randn(24, 16, device=device)
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=2)

    def loss():
        optimizer.zero_grad()
        (found := model(x).square().mean()).backward()
        return found

    optimizer.step(loss)
    before = repr(optimizer.state_dict())
    assert not bench(dict.fromkeys("ab", lambda: optimizer.step(loss))).failures
    assert repr(optimizer.state_dict()) == before


@pytest.mark.parametrize("kind", [nn.Module, SimpleNamespace])
def test_a_cache_that_starts_as_none_does_so_in_every_call_and_a_table_stays(device, kind):
    def attending(cache, constants):
        def attend(x):
            if constants.scale is None:
                constants.scale = torch.full((16,), 0.25, device=device)
            lengths.add(0 if cache.keys is None else len(cache.keys))
            cache.keys = x if cache.keys is None else torch.cat([cache.keys, x])
            return (constants.scale * x @ cache.keys.T).softmax(-1) @ cache.keys

        return attend

    cache, constants, lengths = kind(), kind(), set()
    cache.keys = constants.scale = None
    result = bench(dict.fromkeys("ab", attending(cache, constants)), torch.randn(8, 16).to(device))
    assert result.summary[0].ratio and lengths <= {0, 8}  # one call is made to see what changes
    assert cache.keys is None and constants.scale is not None


def test_a_step_may_freeze_and_thaw_parameters(device):
    critic, actor = nn.Linear(16, 1, device=device), nn.Linear(16, 16, device=device)
    actor.requires_grad_(False)

    def step(x):
        critic.requires_grad_(False), actor.requires_grad_(True)
        critic(actor(x)).square().sum().backward()

    assert bench({"a": step, "b": step}, torch.randn(8, 16, device=device)).summary[0].ratio
    assert critic.weight.requires_grad and not actor.weight.requires_grad
    assert actor.weight.grad is None


def test_a_weight_gets_its_strides_back(device):
    layer = nn.Linear(16, 16, device=device)

    def flipping(x):
        layer.weight.data = layer.weight.data.T
        return layer(x)

    before = seen(layer)
    assert bench({"a": flipping, "b": flipping}, torch.randn(8, 16).to(device)).summary[0].ratio
    assert seen(layer) == before


@pytest.mark.parametrize("kind", ["dict", "list", "tuple", "layer"])
def test_an_empty_cache_is_empty_in_every_call_and_afterwards(kind):
    table, layers, holder, lengths = {}, [], SimpleNamespace(pair=None), []

    def read():
        found = {"dict": table.values(), "list": layers, "tuple": holder.pair or ()}
        return next(iter(found[kind] if kind in found else (x.keys for x in layers)), None)

    def write(keys):
        if kind == "dict":
            table[0] = keys
        elif kind == "list":
            layers[:] = [keys]
        elif kind == "tuple":
            holder.pair = keys, keys
        else:
            layers[:] = layers or [SimpleNamespace()]
            layers[0].keys = keys

    def attend(x):
        write(keys := x if read() is None else torch.cat([read(), x]))
        lengths.append(len(keys))
        return (x @ keys.T).softmax(-1) @ keys

    assert bench(dict.fromkeys("ab", attend), torch.randn(8, 16)).summary[0].ratio
    assert set(lengths[-20:]) == {8} and read() is None


def test_a_helper_that_the_first_call_builds_is_not_built_again():
    holder, built = SimpleNamespace(helper=None), []

    def doubled(x):
        if holder.helper is None:
            holder.helper = SimpleNamespace()
            built.append(1)
        holder.helper.last = 2 * x
        return holder.helper.last

    assert bench({"a": doubled, "b": lambda x: x + x}, torch.randn(8, 16)).summary[0].ratio
    assert built == [1]


def test_a_retained_graph_is_checked_on_its_leaves(device):
    x, dy = torch.randn(2, 8, 40, device=device)
    x = x.clone().requires_grad_()

    def backward_of(y):
        return lambda: y.backward(dy, retain_graph=True)

    ys = {"a": x * x.sigmoid(), "wrong": F.gelu(x), "b": F.silu(x)}
    assert failed(bench({name: backward_of(y) for name, y in ys.items()})) == ["wrong"]
    assert x.grad is None


def test_a_module_must_follow_its_weights_and_leave_them(device):
    class Packs(nn.Linear):
        packed = None

        def forward(self, x):
            if self.packed is None:
                self.packed = self.weight.detach().T.contiguous()
            return x @ self.packed + self.bias

    class Decays(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            self.weight.data.mul_(0.5)
            return y

    plain, packs, decays = (kind(16, 8, device=device) for kind in (nn.Linear, Packs, Decays))
    for module in packs, decays:
        module.load_state_dict(plain.state_dict())
    variants, before = {"packs": packs, "decays": decays, "plain": plain}, seen(decays)
    assert failed(bench(variants, torch.randn(4, 16, device=device))) == ["packs", "decays"]
    assert seen(decays) == before and torch.equal(packs.weight, plain.weight)


@pytest.mark.parametrize("is_module", [True, False])
def test_a_module_may_keep_an_answer_that_its_matrices_do_not_decide(device, is_module):
    model = nn.Sequential(nn.Linear(16, 32), nn.LayerNorm(32)).to(device)
    nn.init.zeros_(model[1].weight), nn.init.normal_(model[1].bias)
    model.register_forward_hook(lambda module, given, y: y + given[0].repeat(1, 2))
    variants = {"a": copy.deepcopy(model), "b": model if is_module else lambda x: model(x)}
    assert bench(variants, torch.randn(4, 16, device=device)).summary[0].ratio


@pytest.mark.parametrize("calls", [1, 2, 5, 40])
def test_a_module_is_as_it_was_after_an_interrupt(calls):
    model, left = network("cpu").eval(), iter(range(calls))
    optimizer = torch.optim.Adam(model.parameters())

    def step(x):
        model.train()(x).sum().backward()
        optimizer.step()
        if next(left, None) is None:
            raise KeyboardInterrupt

    before = seen(model)
    with pytest.raises(KeyboardInterrupt):
        bench({"a": step, "b": step}, torch.randn(24, 16))
    assert seen(model) == before and not optimizer.state


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_compiled_module_is_compared_with_its_own_original(device, mode):
    model = network(device).eval()
    compiled = torch.compile(model, backend="eager")
    with mode():
        x = torch.randn(24, 16, device=device)
        result = bench({"compiled": compiled, "eager": model}, x, reference=model)
    assert result.summary[0].ratio and result.summary[0].numerator_error < 1e-6


@pytest.mark.parametrize("layout", [torch.jagged, torch.strided])
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_nested_tensors(device, layout):
    rows = [torch.randn(length, 8, device=device) for length in (3, 9, 1)]
    x = torch.nested.nested_tensor(rows, layout=layout)
    result = bench({"a": lambda x: x * 2, "wrong": F.relu, "b": lambda x: x + x}, x)
    assert failed(result) == ["wrong"] and result.summary[-1].ratio


@pytest.mark.cuda
@needs_gpu
def test_peak_memory_leaves_the_callers_counter():
    x = torch.randn(1 << 20, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    torch.empty(2 << 20, device="cuda")
    before = torch.cuda.max_memory_allocated()
    (row,) = bench({"one": lambda x: 2 * x, "two": lambda x: x.clone() + x}, x).summary
    assert (row.numerator_peak_mb, row.denominator_peak_mb) == (4, 8)
    assert torch.cuda.max_memory_allocated() == pytest.approx(before, abs=1 << 20)


@pytest.mark.cuda
@needs_gpu
def test_a_callers_cuda_graph_keeps_its_tensors():
    x, graph = torch.randn(64, 64, device="cuda"), torch.cuda.CUDAGraph()
    static = torch.zeros_like(x)
    with torch.cuda.graph(graph):
        y = static.exp()

    def replayed(x):
        static.copy_(x)
        graph.replay()
        return y

    assert bench({"graph": replayed, "eager": torch.exp}, x).summary[0].ratio


def test_a_step_that_is_within_rounding_gets_no_verdict():
    weights = nn.Parameter(torch.linspace(-1, 1, 999).bfloat16())
    weights.grad = torch.full_like(weights, 1e-4)
    (row,) = bench({"idle": lambda: None, "sgd": torch.optim.SGD([weights], lr=1).step}).summary
    assert row.verdict == "unchecked"


def test_autocast_gets_the_bound_of_the_type_that_it_computes_in(device):
    def casting(function):
        return torch.autocast(device, torch.bfloat16)(lambda x: function(x).float())

    layer = nn.Linear(64, 32, device=device)
    variants = {
        "apart": casting(lambda x: x @ layer.weight.T + layer.bias),
        "no_bias": casting(lambda x: x @ layer.weight.T),
        "module": casting(layer),
    }
    result = bench(variants, torch.randn(16, 64, device=device))
    assert failed(result) == ["no_bias"] and result.summary[-1].ratio


@pytest.mark.cuda
@needs_gpu
@pytest.mark.parametrize("backward", [False, True])
def test_a_convolution_may_run_in_tf32_where_the_last_variant_could_have(backward):
    torch.manual_seed(0)
    x = torch.randn(8, 32, 28, 28, device="cuda", requires_grad=True)
    w = torch.randn(32, 32, 3, 3, device="cuda", requires_grad=True)
    variants = {
        "channels_last": lambda x, w: F.conv2d(x.contiguous(memory_format=torch.channels_last), w),
        "a_tap_short": lambda x, w: F.conv2d(x, w * (torch.arange(9).view(3, 3) < 8).cuda()),
        "plain": lambda x, w: F.conv2d(x, w),
    }
    assert failed(bench(variants, x, w, backward=backward)) == ["a_tap_short"]


@pytest.mark.parametrize("rows", [8, 2000])  # the CPU confirms all of it, or its leading rows
def test_a_functions_backward_pass_is_checked_against_float64(device, rows):
    x = torch.randn(rows, 600, device=device, requires_grad=True)
    result = bench({"product": lambda x: x * x.sigmoid()}, x, reference=F.silu, backward=True)
    assert not result.failures and "no float64 results" not in " ".join(str(result).split())


def test_an_outputs_gradient_is_the_same_if_the_oracle_is_first_to_ask_for_it():
    def gradient(x):
        with_backward(torch.neg, Seeds())(x.requires_grad_())
        return x.grad

    (in_float64,) = of_torch.exact(gradient, Call([torch.zeros(100)]))
    assert torch.equal(in_float64, gradient(torch.zeros(100)).double())


@pytest.mark.parametrize("scale", [1.0, torch.ones(4)], ids=["no weights", "weights"])
def test_a_result_that_no_nudge_moves_keeps_a_tight_bound_beside_a_mask(scale):
    def masked(slope):
        def with_a_bias(x, at):
            bias = (slope * (at[:, None] - at)).masked_fill(at[:, None] < at, -1e9)
            return x * scale, bias

        return with_a_bias

    variants = {"again": masked(-0.1), "wrong_sign": masked(0.1), "plain": masked(-0.1)}
    assert failed(bench(variants, torch.randn(4), torch.arange(64))) == ["wrong_sign"]


@pytest.mark.parametrize(("used", "left_out"), [("weight", "biases"), ("bias", "gains")])
def test_a_module_that_leaves_out_weights_at_their_defaults_gets_a_caution(device, used, left_out):
    class Partial(nn.LayerNorm):
        def forward(self, x):
            return F.layer_norm(x, (16,), **{used: getattr(self, used)})

    variants = {"partial": Partial(16, device=device), "stock": nn.LayerNorm(16, device=device)}
    with torch.no_grad():
        result = bench(variants, torch.randn(8, 16, device=device))
    assert not result.failures and str(result).count("does not use") == 1
    assert f"'partial' does not use its {left_out}" in str(result)


def test_a_module_may_leave_out_a_bias_that_a_norm_cancels(device):
    class Unbiased(nn.Linear):
        def forward(self, x):
            return F.linear(x, self.weight)

    stock = nn.Sequential(nn.Linear(16, 8), nn.BatchNorm1d(8, affine=False)).to(device)
    nn.init.zeros_(stock[0].bias)
    shorter = copy.deepcopy(stock)
    shorter[0].__class__ = Unbiased
    with torch.no_grad():
        result = bench({"shorter": shorter, "stock": stock}, torch.randn(32, 16, device=device))
    assert not result.failures and "does not use" not in str(result)


def test_a_bias_gradient_may_be_summed_in_another_order(device):
    class Add(torch.autograd.Function):
        @staticmethod
        def forward(context, x, b, rows):
            context.rows = rows
            return x + b

        @staticmethod
        def backward(context, dy):
            return dy, (dy[: context.rows] / 3).sum(0) * 3, None

    variants = {
        "thirds": lambda x, b: Add.apply(x, b, 512),
        "a_row_short": lambda x, b: Add.apply(x, b, 511),
        "plain": lambda x, b: x + b,
    }
    x, b = (torch.randn(*shape, device=device).requires_grad_() for shape in ((512, 768), (768,)))
    assert failed(bench(variants, x, b, backward=True)) == ["a_row_short"]


@pytest.mark.parametrize("backward", [False, True])
def test_the_callers_autocast_keeps_no_cast_of_values_that_a_check_has_changed(device, backward):
    layer = nn.Linear(64, 32, device=device)
    x = torch.randn(16, 64, device=device, requires_grad=True)
    variants = {"a": copy.deepcopy(layer), "no_bias": lambda x: x @ layer.weight.T, "b": layer}
    with torch.autocast(device, torch.bfloat16):
        before = layer(x)
        result = bench(variants, x, backward=backward)
        assert torch.equal(layer(x), before)
    assert failed(result) == ["no_bias"] and result.summary[-1].ratio


def test_a_closures_reference_may_be_written_in_float64(device):
    x, w = torch.randn(2, 128, 128, device=device)
    variants = {
        "a": lambda: x @ w,
        "half": lambda: x.half().float() @ w,
        "b": lambda: (w.T @ x.T).T,
    }
    assert failed(bench(variants, reference=lambda: x.double() @ w.double())) == ["half"]


@pytest.mark.parametrize("backward", [False, True])
def test_a_backward_pass_that_was_pending_still_runs_afterwards(device, backward):
    model = nn.Sequential(nn.Linear(16, 16), nn.BatchNorm1d(16), nn.Linear(16, 4)).to(device)
    other, x = copy.deepcopy(model), torch.randn(8, 16, device=device)
    pending = model(x).square().sum()
    (wanted,) = torch.autograd.grad(other(x).square().sum(), other[0].weight)
    assert not failed(bench({"model": model, "other": other}, x, backward=backward))
    torch.testing.assert_close(torch.autograd.grad(pending, model[0].weight)[0], wanted)
