"""A candidate's module class gets the weights of the problem's `Model`."""

import pytest
from foreignkit import candidate, problem, write

from kernelstudy.base.frameworks import kernelbench
from kernelstudy.model.problem import Foreign
from kernelstudy.variants.kinds.module_classes import ModelProblem

torch = pytest.importorskip("torch")

LAYERS = "self.a = nn.Linear(width, width)", "self.b = nn.Linear(width, width)"


@pytest.mark.parametrize("masked", ["0", "-torch.inf"])
def test_layers_in_another_order_get_models_weights_even_if_an_output_is_infinite(tmp_path, masked):
    forward = f"return self.b(self.a(x)).masked_fill(x < 0.1, {masked})"
    same, swapped = ("\n".join(layers) for layers in (LAYERS, LAYERS[::-1]))
    write(tmp_path, {"p.py": problem(forward, same), "new.py": candidate(forward, swapped)})
    module = kernelbench.load_problem(tmp_path / "p.py", {})
    given = ModelProblem(module, Foreign("kernelbench"), "float32")
    with torch.no_grad():  # this undoes the mode that `instance` sets
        new, _ = given.instance(given.load(tmp_path / "new.py", tmp_path).ModelNew, "cpu")
    wanted = kernelbench.built(module.Model, module).state_dict()
    torch.testing.assert_close(new.state_dict(), wanted, rtol=0, atol=0)
