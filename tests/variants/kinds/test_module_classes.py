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


def both(folder, model, new, hardening=None, dtype="float32"):
    """Model and the candidate in eval mode. Each is given as its forward and its __init__."""
    write(folder, {"p.py": problem(*model), "new.py": candidate(*new)})
    module = kernelbench.load_problem(folder / "p.py", {})
    given = ModelProblem(module, Foreign("kernelbench", training=False), dtype)
    with torch.no_grad():  # this undoes the mode that `instance` sets
        built, hardened = given.instance(given.load(folder / "new.py", folder).ModelNew, "cpu")
        wanted = kernelbench.built(module.Model, module, Moves(hardening=hardening))
        return kernelbench.readied(wanted, dtype, False), hardened(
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


def test_weights_are_not_told_apart_if_a_further_layer_has_some_of_them(tmp_path):
    new = SCALED, f"{FOLDED}self.norm = nn.BatchNorm1d(width)"
    with pytest.raises(Skip):
        both(tmp_path, NORMED, new, Hardening(apart=True))
