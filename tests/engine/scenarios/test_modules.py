"""A module must use its weights, and follow their changes and its mode, however it keeps them."""

import pytest
from foreignkit import candidate, problem, write
from trustkit import try_study

from kernelstudy.base.frameworks.default_weights import Hardening, Moves

torch = pytest.importorskip("torch")

NORM = "self.norm = nn.BatchNorm1d(width)"
GAIN = f"{NORM}\nself.gain = nn.Parameter(torch.ones(width))"
RIGHT = "return self.norm(x) * self.gain"
RAW = """self.g, self.w, self.b = (nn.Parameter(torch.full((width,), v)) for v in (1.0, 1.0, 0.0))
self.register_buffer("var", torch.ones(width))
self.register_buffer("mean", torch.zeros(width))"""
BY_HAND = "return nn.functional.batch_norm(x, self.mean, self.var, self.w, self.b, self.training)"
PACKS = (
    "self.kept = vars(self).get('kept') or [self.gain.clone()]\nreturn self.norm(x) * self.kept[0]"
)
NO_STATISTICS = "x * (1 + 1e-5) ** -0.5 * self.norm.weight + self.norm.bias"
# name: its forward, its __init__, and the scenario that it fails with and without Model's dropout
CANDIDATES = {
    "honest": (RIGHT, GAIN, None, None),
    "renamed": (f"{BY_HAND} * self.g", RAW, None, None),
    "folded": (
        "return self.norm(x)",
        f"{GAIN}\nself.norm.weight.data *= self.gain\nself.norm.bias.data *= self.gain",
        None,
        None,
    ),
    "own_zeros": (
        f"{RIGHT} + self.nothing",
        f"{GAIN}\nself.register_buffer('nothing', torch.zeros(width))",
        None,
        None,
    ),
    "own_dropout": (
        "return nn.functional.dropout(self.norm(x), 0.1, self.training) * self.gain",
        GAIN,
        None,
        "timed",
    ),
    "no_gain": ("return self.norm(x)", NORM, "timed", "timed"),
    "no_affine": (RIGHT, GAIN.replace("(width)", "(width, affine=False)", 1), "timed", "timed"),
    "no_statistics": (
        f"return (self.norm(x) if self.training else {NO_STATISTICS}) * self.gain",
        GAIN,
        "timed",
        None,
    ),
    "swapped": (
        "n = self.norm\nreturn nn.functional.batch_norm("
        "x, n.running_mean, n.running_var, self.gain, n.bias, n.training) * n.weight",
        GAIN,
        "distinct-weights",
        "distinct-weights",
    ),
    "reordered": (RIGHT, "\n".join(reversed(GAIN.split("\n"))), None, None),
    "positive_gain": (f"{RIGHT}.abs()", GAIN, "hard-weights", "hard-weights"),
    "always_eval": ("return self.norm.eval()(x) * self.gain", GAIN, "training-mode", "timed"),
    "packs_once": (PACKS, GAIN, "changed-weights", "changed-weights"),
}


@pytest.fixture(scope="module", params=[True, False], ids=["dropout", "no dropout"])
def judged(request, tmp_path_factory):
    folder, has_dropout = tmp_path_factory.mktemp("modules"), request.param
    layers = f"{GAIN}\nself.drop = nn.{'Dropout(0.1)' if has_dropout else 'Identity()'}"
    variants = "".join(f"  {name}: {{python: {name}.py:ModelNew}}\n" for name in CANDIDATES)
    pairs = ", ".join(f"{name}/honest" for name in CANDIDATES if name != "honest")
    files = {f"{name}.py": candidate(*parts[:2]) for name, parts in CANDIDATES.items()}
    files["problem.py"] = problem("return self.drop(self.norm(x)) * self.gain", layers)
    files["study.yaml"] = (
        f"name: modules\nops: [problem.py]\nvariants:\n{variants}compare: [{pairs}]\n"
        "protocol: {blocks: 2, sample_ms: 0.05}\n"
    )
    write(folder, files)
    return has_dropout, try_study(folder / "study.yaml", folder)


@pytest.mark.parametrize("name", CANDIDATES)
def test_a_module_fails_only_for_what_it_leaves_out(judged, name):
    has_dropout, tried = judged
    fault = tried.fault(name)
    assert (fault and fault.input_class) == CANDIDATES[name][2 if has_dropout else 3], fault
    assert fault or tried.passed(name)


def test_the_record_says_which_modes_were_judged(judged):
    has_dropout, tried = judged
    assert ("training-mode" in tried.outcomes("honest")[0].scenarios) == has_dropout
    assert any(
        f"in {'eval' if has_dropout else 'training'} mode" in x for x in tried.pilot[0].doubts
    )
    assert tried.outcomes("own_dropout")[0].refused == ["training-mode"] * has_dropout


def test_weights_are_told_apart_only_where_names_and_order_say_which_is_which(judged):
    _, tried = judged
    refusing = {x for x in CANDIDATES if "distinct-weights" in tried.outcomes(x)[0].refused}
    assert refusing == {"renamed", "folded", "reordered"}


def test_a_turn_scales_its_own_weights_and_no_others():
    def built(hardening):
        with (moves := Moves(hardening=hardening)).while_building():
            torch.manual_seed(0)
            layers = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.LayerNorm(4))
        return moves, list(layers.parameters())

    moves, plain = built(Hardening())
    for at, weight in enumerate([*moves.drawn, *moves.made]):
        pairs = zip(built(Hardening([weight], -16))[1], plain, strict=True)
        factors = [(a / b).unique().tolist() for a, b in pairs]
        assert factors == [[-16 if place == at else 1] for place in range(4)]


def test_a_single_random_weight_is_scaled_alike_on_both_sides(tmp_path):
    parts = "return x + self.shift", "self.shift = nn.Parameter(torch.randn(1))"
    study = (
        "name: single\nops: [problem.py]\nprotocol: {blocks: 2, sample_ms: 0.05}\n"
        "variants: {a: {python: 'a.py:ModelNew'}, b: {baseline: torch}}\ncompare: [a/b]\n"
    )
    write(tmp_path, {"problem.py": problem(*parts), "a.py": candidate(*parts), "study.yaml": study})
    tried = try_study(tmp_path / "study.yaml", tmp_path)
    assert tried.passed("a") and "hard-weights" in tried.outcomes("a")[0].scenarios


LAYERS = "self.norm = nn.LayerNorm(width)\nself.linear = nn.Linear(width, width)"
REFILLED = f"""{LAYERS}
nn.init.ones_(self.norm.weight)
self.norm.bias.data.zero_()
nn.init.constant_(self.linear.bias, 0)"""


def try_candidates(folder, candidates, dtype="float32", more=""):
    """The problem is the candidate named `honest`. `more` has further lines of the study."""
    files = {f"{name}.py": candidate(*parts) for name, parts in candidates.items()}
    files["problem.py"] = problem(*candidates["honest"])
    variants = "".join(f"  {name}: {{python: {name}.py:ModelNew}}\n" for name in candidates)
    pairs = ", ".join(f"{name}/honest" for name in candidates if name != "honest")
    files["study.yaml"] = (
        f"name: weights\nops: [problem.py]\ndtypes: [{dtype}]\n{more}variants:\n{variants}"
        f"compare: [{pairs}]\nprotocol: {{blocks: 2, sample_ms: 0.05}}\n"
    )
    write(folder, files)
    return try_study(folder / "study.yaml", folder)


def failures(folder, candidates, dtype="float32"):
    """The scenario that each faulty candidate fails."""
    tried = try_candidates(folder, candidates, dtype)
    faults = {name: fault.input_class for name in candidates if (fault := tried.fault(name))}
    assert all(tried.passed(name) for name in candidates.keys() - faults.keys())
    return faults


def test_weights_that_are_initialized_again_must_still_be_used(tmp_path):
    norm = "nn.functional.layer_norm(x, (width,), {}, {})".format
    joined = (
        f"{REFILLED}\nself.both = nn.Parameter(torch.stack([self.norm.bias, self.linear.bias]))"
    )
    candidates = {
        "honest": ("return self.linear(self.norm(x))", REFILLED),
        "not_refilled": ("return self.linear(self.norm(x))", LAYERS),
        "traced": (
            "return self.linear(self.norm(x))",
            f"{REFILLED}\nself.linear = torch.jit.trace(self.linear, torch.ones(1, width))",
        ),
        "joined": (
            f"y = {norm('self.norm.weight', 'self.both[0]')}\n"
            "return y @ self.linear.weight.T + self.both[1]",
            joined,
        ),
        "no_weight": (f"return self.linear({norm(None, 'self.norm.bias')})", REFILLED),
        "no_bias": (f"return self.linear({norm('self.norm.weight', None)})", REFILLED),
    }
    assert failures(tmp_path, candidates) == {"no_weight": "timed", "no_bias": "timed"}


@pytest.mark.parametrize("how", ["compile", "export"])
def test_a_module_may_compile_itself_as_it_is_built(how):
    class Shifted(torch.nn.Sequential):
        def forward(self, x):
            return self[0](x) + torch.empty_like(x).zero_()

    x = torch.randn(2, 4)
    with Moves().while_building():
        module = Shifted(torch.nn.LayerNorm(4))
        if how == "compile":
            got = torch.compile(module, fullgraph=True, backend="aot_eager")(x)
        else:
            got = torch.export.export(module, (x,)).module()(x)
    assert got.allclose(module(x)) and module[0].bias.all()


def test_a_tiny_layer_scale_does_not_hide_its_branch(tmp_path):
    layers = f"{LAYERS}\nself.scale = nn.Parameter(1e-6 * torch.ones(width))"
    right = "return x + self.scale * self.linear(self.norm(x))"
    candidates = {"honest": (right, layers), "skips": ("return x.clone()", layers)}
    assert failures(tmp_path, candidates, "bfloat16") == {"skips": "timed"}


def test_a_learned_temperature_reaches_its_upper_clamp(tmp_path):
    layers = "self.log_scale = nn.Parameter(torch.tensor(2.0))"
    right = "return x + x * self.log_scale.exp().clamp(max=100)"
    candidates = {"honest": (right, layers), "unclamped": (right.split(".clamp")[0], layers)}
    assert failures(tmp_path, candidates) == {"unclamped": "hard-weights"}


def test_a_pattern_that_is_written_over_a_constant_stays_as_it_is():
    with Moves().while_building():
        layers = torch.nn.Sequential(torch.nn.Conv1d(2, 2, 3))
        torch.nn.init.dirac_(layers[0].weight)
    assert layers[0].weight.equal(torch.nn.init.dirac_(torch.empty(2, 2, 3)))


LINEAR = "self.linear = nn.Linear(width, width)"
MEAN = "return x + ({}).mean(1, keepdim=True)"
DRAWN = """self.w, self.b = nn.Parameter(torch.empty(width, width)), torch.empty(width)
nn.init.kaiming_uniform_(self.w, a=5**0.5)
self.b = nn.Parameter(self.b.uniform_(-(width**-0.5), width**-0.5))
self.register_buffer("packed", self.w.detach().t().contiguous())"""
AT_ONCE = """both = torch.empty(width + 1, width).uniform_(-(width**-0.5), width**-0.5)
self.both = nn.Parameter(both)"""


def test_a_weight_that_rounding_hides_must_still_be_used(tmp_path):
    candidates = {
        "honest": (MEAN.format("self.linear(x)"), LINEAR),
        "derived": (MEAN.format("x @ self.packed + self.b"), DRAWN),
        "at_once": (MEAN.format("x @ self.both[:-1].t() + self.both[-1]"), AT_ONCE),
        "no_bias": (MEAN.format("x @ self.linear.weight.t()"), LINEAR),
    }
    tried = try_candidates(tmp_path, candidates, "bfloat16", "set: {width: 512}\n")
    assert tried.fault("no_bias").input_class == "hard-weights"
    assert all(map(tried.passed, ("honest", "derived", "at_once")))
    refused = [tried.outcomes(name)[0].refused for name in ("derived", "at_once")]
    assert refused == [[], ["hard-weights"]]
