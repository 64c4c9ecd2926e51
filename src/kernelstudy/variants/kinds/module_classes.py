"""Build a candidate's module class as a KernelBench problem's `Model` is built."""

import math
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from kernelstudy.base import kernelbench
from kernelstudy.model.problem import Foreign, Problem
from kernelstudy.variants.sampler import Skip


@dataclass(frozen=True)
class ModelProblem:
    module: ModuleType
    foreign: Foreign
    dtype: str

    def load(self, path: Path, root: Path) -> ModuleType:
        return kernelbench.load_candidate(path, root, self.module, dict(self.foreign.constants))

    def instance(self, module_class: Any, device: str) -> Any:
        import torch

        torch.set_grad_enabled(False)  # as under that harness, and only in this process
        found = self._with_the_weights(module_class, device)
        if not self.foreign.training:
            first, second = (self._outputs(found, device) for _ in range(2))
            if _distance(first, second) > math.sqrt(torch.finfo(getattr(torch, self.dtype)).eps):
                raise Skip("it is random in eval mode too, where Model is not, so it has no check")
        return found

    def _with_the_weights(self, module_class: Any, device: str) -> Any:
        """The same seed gives them, unless the class draws its layers in another order.

        Then they are copied by name. But a class may also have changed its own on purpose, as by
        folding a scale into them, so whichever comes nearer to the outputs of Model is taken.
        """
        import torch

        model = kernelbench.built(self.module.Model, self.module)
        seeded = kernelbench.built(module_class, self.module)
        own = seeded.state_dict()
        others = {
            name: x
            for name, x in model.state_dict().items()
            if name in own and own[name].shape == x.shape and not torch.equal(own[name].to(x), x)
        }
        if not others:
            return self._readied(seeded, device)
        copied = kernelbench.built(module_class, self.module)
        copied.load_state_dict(others, strict=False)
        wanted = self._outputs(self._readied(model, device), device)
        both = (self._readied(module, device) for module in (seeded, copied))
        return min(both, key=lambda module: _distance(self._outputs(module, device), wanted))

    def _readied(self, module: Any, device: str) -> Any:
        return kernelbench.readied(module, self.dtype, self.foreign.training).to(device)

    def _outputs(self, module: Any, device: str) -> list[Any]:
        given = kernelbench.drawn(self.module, self.dtype, 0)
        returned = module(*(x.to(device) if hasattr(x, "to") else x for x in given))
        parts = returned if isinstance(returned, tuple | list) else [returned]
        return [part.double().clone() for part in parts]


def model_problem(problem: Problem, sources: Path) -> ModelProblem | None:
    if not problem.foreign or problem.foreign.format != "kernelbench":
        return None
    root = sources.joinpath(*Path(problem.file).parts[:2])
    module = kernelbench.load_problem(sources / problem.file, dict(problem.foreign.constants), root)
    return ModelProblem(module, problem.foreign, problem.dtype)


def _distance(got: list[Any], wanted: list[Any]) -> float:
    """Relative to the size of what is wanted."""
    if [x.shape for x in got] != [x.shape for x in wanted]:
        return math.inf
    pairs = zip(got, wanted, strict=True)
    return max((float((a - b).norm() / (b.norm() + 1e-300)) for a, b in pairs), default=0)
