"""A candidate's module class gets the weights of the problem's `Model`."""

import pytest
from foreignkit import candidate, problem, write

from kernelstudy.base.frameworks import kernelbench
from kernelstudy.base.frameworks.default_weights import Default, Hardening, Moves
from kernelstudy.model.problem import Foreign
from kernelstudy.variants.failures import Skip
from kernelstudy.variants.kinds.module_classes import ModelProblem

torch = pytest.importorskip("torch")

LAYERS = "self.a = nn.Linear(width, width)", "self.b = nn.Linear(width, width)"
WIDTH = 33


def both(folder, model, new, hardening=None):
    """Model and the candidate in eval mode. Each is given as its forward and its __init__."""
    write(folder, {"p.py": problem(*model), "new.py": candidate(*new)})
    module = kernelbench.load_problem(folder / "p.py", {})
    given = ModelProblem(module, Foreign("kernelbench", training=False), "float32")
    with torch.no_grad():  # this undoes the mode that `instance` sets
        built, hardened = given.instance(given.load(folder / "new.py", folder).ModelNew, "cpu")
        wanted = kernelbench.built(module.Model, module, Moves(hardening=hardening))
        return kernelbench.readied(wanted, "float32", False), hardened(
            hardening
        ) if hardening else built


def agree(model, new):
    x = torch.rand(5, WIDTH, generator=torch.Generator().manual_seed(0))
    return torch.allclose(new(x), model(x), atol=1e-4)


@pytest.mark.parametrize("masked", ["0", "-torch.inf"])
def test_layers_in_another_order_get_models_weights_even_if_an_output_is_infinite(tmp_path, masked):
    forward = f"return self.b(self.a(x)).masked_fill(x < 0.1, {masked})"
    same, swapped = ("\n".join(layers) for layers in (LAYERS, LAYERS[::-1]))
    model, new = both(tmp_path, (forward, same), (forward, swapped))
    torch.testing.assert_close(new.state_dict(), model.state_dict(), rtol=0, atol=0)


NORMED = (
    "return self.norm(self.linear(x))",
    "self.linear = nn.Linear(width, width)\nself.norm = nn.BatchNorm1d(width)",
)
LOCAL = "linear, norm = nn.Linear(width, width), nn.BatchNorm1d(width)\n"
FOLDED = f"""{LOCAL}self.linear = linear
self.scale = nn.Parameter(norm.weight / (norm.running_var + norm.eps).sqrt())
self.shift = nn.Parameter(norm.bias - norm.running_mean * self.scale)
"""
OWN_BUFFERS = """self.linear = nn.Linear(width, width)
self.register_buffer("var", torch.ones(width), persistent=False)
self.register_buffer("mean", torch.zeros(width), persistent=False)
self.scale = (self.var + 1e-5).rsqrt()
self.weight, self.bias = torch.ones(width), torch.zeros(width)"""
SCALED = "return self.linear(x) * self.scale + self.shift"
HONEST = {
    "folded": (SCALED, FOLDED),
    "folded, then assigned": (SCALED, f"{FOLDED}self.norm = norm"),
    "fused by torch": (
        "return self.linear(x)",
        f"{LOCAL}self.linear = nn.utils.fuse_linear_bn_eval(linear.eval(), norm.eval())",
    ),
    "unsaved": (
        "return (self.linear(x) - self.mean) * self.scale * self.weight + self.bias",
        OWN_BUFFERS,
    ),
    "an unused constant in float8": (
        NORMED[0],
        f"{NORMED[1]}\nself.spare = torch.zeros(width).to(torch.float8_e4m3fn)",
    ),
    "a true constant in a global": (
        f"{NORMED[0]} + self.zeros",
        f"{NORMED[1]}\nself.zeros = globals().setdefault('ZEROS', torch.zeros(width))",
    ),
}


@pytest.mark.parametrize("name", HONEST)
@pytest.mark.parametrize("factor", [None, -16], ids=["plain", "hard"])
def test_weights_follow_models_wherever_the_class_keeps_them(tmp_path, name, factor):
    hardening = factor and Hardening([Default(1, WIDTH, is_buffer=False)], factor)
    assert agree(*both(tmp_path, NORMED, HONEST[name], hardening))


def test_a_single_random_weight_of_a_local_layer_follows_models(tmp_path):
    model = "return self.head(x)", "self.head = nn.Linear(width, 1)"
    new = (
        "return x @ self.w + self.b",
        "h = nn.Linear(width, 1)\nself.w, self.b = h.weight.T, +h.bias",
    )
    assert agree(*both(tmp_path, model, new))


TWO_NORMS = (
    "return self.b(self.a(x).tanh())",
    "self.a, self.b = nn.LayerNorm(width), nn.LayerNorm(width)",
)
ONES, ZEROS = "nn.Parameter(torch.ones(width))", "nn.Parameter(torch.zeros(width))"
PACKED = "self.w = nn.Parameter(torch.ones(2, width))\nself.c = nn.Parameter(torch.zeros(2, width))"
LOCAL_NORM = "norm = nn.LayerNorm(width)\nself.w = nn.Parameter(norm.weight - 1)"


def two_norms(first, second=None):
    """A forward, from the weight and the bias of each norm."""
    norm = "nn.functional.layer_norm({}, (width,), {})".format
    return "return " + norm(f"{norm('x', first)}.tanh()", second or first)


UNMATCHED = {
    "packed": (two_norms("self.w[0], self.c[0]", "self.w[1], self.c[1]"), PACKED),
    "interleaved": (
        two_norms("*self.p.T[:2]", "*self.p.T[2:]"),
        "self.p = nn.Parameter(torch.tensor([1.0, 0, 1, 0]).repeat(width, 1))",
    ),
    "less one": (
        two_norms("1 + self.w, self.c", "1 + self.v, self.d"),
        f"self.w, self.c, self.v, self.d = ({ZEROS} for _ in range(4))",
    ),
    "less one, under Model's name": (
        two_norms("1 + self.a.weight, self.a.bias", "self.b.weight, self.b.bias"),
        f"{TWO_NORMS[1]}\nself.a.weight = {ZEROS}",
    ),
    "in a list": (two_norms("*self.p"), "self.p = [torch.ones(width), torch.zeros(width)]"),
}
FAULTY = {
    "no bias": (TWO_NORMS[0], TWO_NORMS[1].replace("(width)", "(width, bias=False)")),
    "renamed, no weight": (two_norms("None, self.c"), f"self.c = {ZEROS}"),
    "plain, no bias": (two_norms("self.w"), "self.w = torch.ones(width)"),
    "local, no bias": (two_norms("1 + self.w"), LOCAL_NORM),
    "a workspace": (two_norms("None"), "self.spare = torch.zeros(rows, width)"),
    "a scalar": (f"{two_norms('None')} * self.s", "self.s = torch.ones(())"),
    "a mask": (f"{two_norms('None')} * self.m[-1]", "self.m = torch.ones(width, width).tril()"),
    "an unused bias": (
        f"{two_norms('self.a.weight')} * self.one",
        f"{TWO_NORMS[1]}\nself.one = {ONES}",
    ),
    "renamed, swapped, and with a true constant": (
        f"{two_norms('self.w, self.c', 'self.v, self.d * self.v')} * self.one",
        f"self.w, self.c, self.v, self.d = {ONES}, {ZEROS}, {ONES}, {ZEROS}\n"
        "self.one = torch.ones(width)",
    ),
    "packed, and wrong anyway": (UNMATCHED["packed"][0].replace("tanh", "relu"), PACKED),
}


@pytest.mark.parametrize("name", UNMATCHED)
def test_a_class_that_keeps_constant_weights_in_another_form_is_told_so(tmp_path, name):
    with pytest.raises(Skip, match=r"a\.weight"):
        both(tmp_path, TWO_NORMS, UNMATCHED[name])


@pytest.mark.parametrize("name", FAULTY)
def test_a_class_that_drops_a_weight_is_left_to_fail(tmp_path, name):
    assert not agree(*both(tmp_path, TWO_NORMS, FAULTY[name]))


def test_weights_are_not_told_apart_if_a_further_layer_has_some_of_them(tmp_path):
    new = SCALED, f"{FOLDED}self.norm = nn.BatchNorm1d(width)"
    with pytest.raises(Skip):
        both(tmp_path, NORMED, new, Hardening(apart=True))
