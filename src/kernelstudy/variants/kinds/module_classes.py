"""Build a candidate's module class as a KernelBench problem's `Model` is built."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from kernelstudy.base.frameworks import kernelbench
from kernelstudy.base.frameworks.default_weights import Default, Draw, Hardening, Moves
from kernelstudy.model.problem import Foreign, Problem
from kernelstudy.variants.failures import Skip, raised_of


@dataclass(frozen=True)
class ModelProblem:
    module: ModuleType
    foreign: Foreign
    dtype: str

    def load(self, path: Path, root: Path) -> ModuleType:
        return kernelbench.load_candidate(path, root, self.module, dict(self.foreign.constants))

    def instance(self, module_class: Any, device: str) -> tuple[Any, Callable[[Hardening], Any]]:
        """Build the candidate's class with the same weights as the problem's `Model`.

        The same seed gives the same weights, unless the class creates its layers in another order.
        Then they must be copied by name (`copied`), but copying would undo a deliberate change,
        such as a scale folded into the weights.

        Weights that start constant, such as a norm's ones, get other values (`moved`; see `Moves`),
        so that a kernel cannot ignore them. But the class may have a true constant that looks the
        same. So each combination that could apply is tried, and the one whose outputs are nearest
        to Model's is used.

        Returns a new instance, and a function that builds another with edge-case weights.
        """
        import torch

        torch.set_grad_enabled(False)  # as KernelBench does; this is the variant's own process
        model = kernelbench.built(self.module.Model, self.module, moves := Moves())

        def built(moved: bool, copied: bool) -> Any:
            own = Moves(moves.made if moved else ())
            module = kernelbench.built(module_class, self.module, own)
            if copied:
                module.load_state_dict(_differing(model, module), strict=False)
            return module

        def outputs(module: Any) -> list[Any]:
            return self._outputs(self._readied(module, device), device)

        module, ways = built(moved=True, copied=False), [(True, False)]
        if _differing(model, module):
            ways.append((True, True))
        if moves.made and module.state_dict().keys() - model.state_dict().keys():
            ways.append((False, True))
        if ways[1:]:
            wanted = outputs(kernelbench.built(self.module.Model, self.module))
            ways.sort(key=lambda way: _distance(outputs(built(*way)), wanted))
            module = built(*ways[0])
        if not self.foreign.training or self.foreign.trains_without_dropout:
            spacing = torch.finfo(getattr(torch, self.dtype)).eps
            if _distance(outputs(module), outputs(module)) > math.sqrt(spacing):
                mode = "training" if self.foreign.training else "eval"
                raise Skip(f"it is random in {mode} mode, where Model is not, so it has no check")
            module = built(*ways[0])
        hardened = partial(self._hardened, module_class, device, moves.made, *ways[0])
        return self._readied(module, device), hardened

    def _hardened(
        self,
        module_class: Any,
        device: str,
        defaults: Collection[Default],
        moved: bool,
        copied: bool,
        hardening: Hardening,
    ) -> Any:
        """Build the class with edge-case weights. Raises Skip if they cannot match Model's."""
        own = Moves(defaults if moved else (), hardening)
        module = kernelbench.built(module_class, self.module, own)
        is_matched = all(x in own.drawn for x in hardening.scaled if isinstance(x, Draw))
        if copied or hardening.apart:
            model = kernelbench.built(self.module.Model, self.module, Moves(defaults, hardening))
            if copied:
                module.load_state_dict(_differing(model, module), strict=False)
            has_all = _shapes(model).items() <= _shapes(module).items()
            is_matched = has_all and not _differing(model, module)
        if not is_matched:
            raise Skip("its weights cannot be matched with Model's")
        return self._readied(module, device)

    def _readied(self, module: Any, device: str) -> Any:
        dropout = not self.foreign.trains_without_dropout
        return kernelbench.readied(module, self.dtype, self.foreign.training, dropout).to(device)

    def _outputs(self, module: Any, device: str) -> list[Any]:
        """The tensors that one call returns. Whatever else it returns is left to the checks."""
        import torch

        given = kernelbench.drawn(self.module, self.dtype, 0)
        try:
            returned = module(*(x.to(device) if hasattr(x, "to") else x for x in given))
        except Exception as error:  # it failed in a call, and must not be blamed on its import
            raise raised_of(error) from None
        parts = returned if isinstance(returned, tuple | list) else [returned]
        # Copy each as finite values: one infinity, as in a mask, would make every distance NaN.
        return [part.double().nan_to_num(0, 0, 0) for part in parts if torch.is_tensor(part)]


def model_problem(problem: Problem, sources: Path) -> ModelProblem | None:
    if not (model := problem.model):
        return None
    root = sources.joinpath(*Path(problem.file).parts[:2])
    module = kernelbench.load_problem(sources / problem.file, dict(model.constants), root)
    return ModelProblem(module, model, problem.dtype)


def _shapes(module: Any) -> dict[str, Any]:
    return {name: x.shape for name, x in module.state_dict().items() if x.is_floating_point()}


def _differing(model: Any, module: Any) -> dict[str, Any]:
    """Model's tensors that the module has too, by name and shape, but with other values."""
    own = module.state_dict()
    return {
        name: x
        for name, x in model.state_dict().items()
        if name in own and own[name].shape == x.shape and not own[name].to(x).equal(x)
    }


def _distance(got: list[Any], wanted: list[Any]) -> float:
    """The largest norm(got - wanted) / norm(wanted) of any output. Infinite for other shapes."""
    if [x.shape for x in got] != [x.shape for x in wanted]:
        return math.inf
    pairs = zip(got, wanted, strict=True)
    return max((float((a - b).norm() / (b.norm() + 1e-300)) for a, b in pairs), default=0)
