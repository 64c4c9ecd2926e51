"""`bench` finds the model that a step trains in another Python module, and leaves it as it was."""

import copy
import sys
import types

import pytest

import kernelstudy
from kernelstudy.live.holdings import holdings_of

torch = pytest.importorskip("torch")

HELPER = """
def train(x):
    optimizer.zero_grad()
    model(x).square().sum().backward()
    optimizer.step()
"""


def importing(x):
    import training_helper

    training_helper.train(x)


@pytest.mark.parametrize("route", ["attribute", "submodule", "import"])
def test_a_model_in_another_python_module_is_restored(route, monkeypatch):
    package, helper = types.ModuleType("package"), types.ModuleType("training_helper")
    package.__file__, helper.__file__, package.helper = "package.py", "helper.py", helper
    helper.model, helper.unrelated = torch.nn.Linear(4, 4), torch.ones(3)
    helper.optimizer = torch.optim.SGD(helper.model.parameters(), 0.01)
    exec(HELPER, vars(helper))
    monkeypatch.setitem(sys.modules, helper.__name__, helper)
    owner = types.SimpleNamespace(helper=helper)
    step = {
        "attribute": lambda x: owner.helper.train(x),
        "submodule": lambda x: package.helper.train(x),
        "import": importing,
    }[route]
    before = copy.deepcopy(helper.model.state_dict())
    kernelstudy.bench(step, torch.randn(6, 4))
    torch.testing.assert_close(helper.model.state_dict(), before, rtol=0, atol=0)
    assert id(helper.unrelated) not in holdings_of(step).tensors
