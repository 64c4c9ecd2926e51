"""Build a candidate's module class as a KernelBench problem's `Model` is built.

A weight's *default* is the constant that it starts as, such as a norm's ones. Such weights are
*moved*: they get other, seeded values, so that a kernel cannot ignore them.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from kernelstudy.base.frameworks import kernelbench
from kernelstudy.base.frameworks.default_weights import Default, Draw, Hardening, Moves
from kernelstudy.model.problem import Foreign, Problem
from kernelstudy.variants.failures import Skip, raised_of
from kernelstudy.variants.kinds import module_weights

_UNMATCHED = "its weights cannot be matched with Model's"
# Rounding alone may cause this relative distance between outputs, even in float32, as TF32 does.
_LEAST_ROUNDING = 1e-4
_MARGIN = 4  # a distance must be this many times another to count as larger
_NAMED_WEIGHTS = 3


@dataclass(frozen=True)
class _Way:
    """One way to give a candidate's module the weights of Model."""

    # Move the weights that start constant. This is wrong if the class has a true constant that
    # looks like such a weight.
    moved: bool = True
    # Copy Model's weights by name. This is needed if the class creates its layers in another order,
    # so that the same seed gives other weights. It is wrong if the class folds a scale into them.
    copied: bool = False
    # Also move constant tensors that may not be weights, such as plain attributes
    # (`Moves.is_eager`).
    eager: bool = False


@dataclass(frozen=True)
class ModelProblem:
    module: ModuleType
    foreign: Foreign
    dtype: str

    def load(self, path: Path, root: Path) -> ModuleType:
        return kernelbench.load_candidate(path, root, self.module, dict(self.foreign.constants))

    def instance(self, module_class: Any, device: str) -> tuple[Any, Callable[[Hardening], Any]]:
        """Build the candidate's class with the same weights as the problem's `Model`.

        Each `_Way` that could apply is tried, and the one whose outputs are nearest to Model's is
        used. Raises Skip if no way fits although the class may be correct.

        Returns a new instance, and a function that builds another with edge-case weights.
        """
        import torch

        torch.set_grad_enabled(False)  # as KernelBench does; this is the variant's own process
        model = kernelbench.built(self.module.Model, self.module, moves := Moves())
        built = partial(self._built, module_class, model, moves.made)
        outputs = partial(self._outputs, device=device)
        module = built(way := _Way())
        if others := _other_ways(model, module, built, has_moved=bool(moves.made)):
            wanted = outputs(kernelbench.built(self.module.Model, self.module))
            distances = {x: _distance(outputs(built(x)), wanted) for x in (way, *others)}
            way = min(distances, key=distances.__getitem__)
            del wanted
            self._require_a_match(model, built, way, distances[way], device)
            module = built(way)
        if not self.foreign.training or self.foreign.trains_without_dropout:
            spacing = torch.finfo(getattr(torch, self.dtype)).eps
            if _distance(outputs(module), outputs(module)) > math.sqrt(spacing):
                mode = "training" if self.foreign.training else "eval"
                raise Skip(f"it is random in {mode} mode, where Model is not, so it has no check")
            module = built(way)
        hardened = partial(self._hardened, module_class, device, moves.made, way)
        return self._readied(module, device), hardened

    def _built(
        self, module_class: Any, model: Any, defaults: Collection[Default], way: _Way
    ) -> Any:
        own = Moves(defaults if way.moved else (), is_eager=way.eager)
        module = kernelbench.built(module_class, self.module, own)
        if way.copied:
            module.load_state_dict(module_weights.differing(model, module), strict=False)
        return module

    def _require_a_match(
        self, model: Any, built: Callable[[_Way], Any], way: _Way, distance: float, device: str
    ) -> None:
        """Raise Skip if the class may differ from Model only by storing a weight in another form.

        `distance` is the relative difference between their outputs. Such a class agrees with Model
        while all weights have their defaults. So does a class that omits a weight, but it has no
        other tensor in that weight's place, and is left to fail its checks.
        """
        import torch

        rounding = max(torch.finfo(getattr(torch, self.dtype)).eps, _LEAST_ROUNDING)
        if distance <= _MARGIN * rounding:
            return
        uncopied = _Way(eager=way.eager)
        unmoved = kernelbench.built(self.module.Model, self.module, Moves(only=()))
        module = built(uncopied)
        lacking = module_weights.lacking_defaults(model, unmoved, module)
        if not lacking:
            return
        if not (stand_ins := module_weights.stand_ins(model, unmoved, module, lacking.values())):
            return
        outputs = partial(self._outputs, device=device)
        with_defaults = _distance(outputs(built(_Way(moved=False))), outputs(unmoved))
        if with_defaults > min(math.sqrt(rounding), distance / _MARGIN):
            return
        before = outputs(built(uncopied))
        # Change these tensors to see if the output depends on them: they may be only scratch space.
        for tensor in stand_ins.values():
            tensor.data = (tensor.data.float() + 1).to(tensor.dtype)
        if _distance(outputs(module), before) > rounding:
            raise Skip(
                f"{_UNMATCHED}, so it has no check. It is close to Model on default weights, but "
                f"the checks change {_listed(lacking)}, which it seems to keep in another form in "
                f"{_listed(stand_ins)}. Create each weight as Model does, under the same name, and "
                "compute the other form from it"
            )

    def _hardened(
        self,
        module_class: Any,
        device: str,
        defaults: Collection[Default],
        way: _Way,
        hardening: Hardening,
    ) -> Any:
        """Build the class with edge-case weights. Raises Skip if they cannot match Model's."""
        own = Moves(defaults if way.moved else (), hardening, way.eager)
        module = kernelbench.built(module_class, self.module, own)
        is_matched = all(x in own.drawn for x in hardening.scaled if isinstance(x, Draw))
        if way.copied or hardening.apart:
            moves = Moves(defaults, hardening)
            model = kernelbench.built(self.module.Model, self.module, moves)
            if way.copied:
                module.load_state_dict(module_weights.differing(model, module), strict=False)
            has_all = module_weights.shapes(model).items() <= module_weights.shapes(module).items()
            is_matched = has_all and not module_weights.differing(model, module)
            if way.eager and hardening.apart:  # an extra layer would get values that Model lacks
                is_matched &= own.made <= moves.made
        if not is_matched:
            raise Skip(_UNMATCHED)
        return self._readied(module, device)

    def _readied(self, module: Any, device: str) -> Any:
        dropout = not self.foreign.trains_without_dropout
        return kernelbench.readied(module, self.dtype, self.foreign.training, dropout).to(device)

    def _outputs(self, module: Any, device: str) -> list[Any]:
        """The tensors that one call returns. Whatever else it returns is left to the checks."""
        import torch

        module = self._readied(module, device)
        given = kernelbench.drawn(self.module, self.dtype, 0)
        try:
            returned = module(*(x.to(device) if hasattr(x, "to") else x for x in given))
        except Exception as error:  # report this as an error in a call, and not in the import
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


def _other_ways(
    model: Any, module: Any, built: Callable[[_Way], Any], has_moved: bool
) -> list[_Way]:
    """The other `_Way`s worth trying, given `module`, which was built in the default way."""
    ways = [_Way(copied=True)] if module_weights.differing(model, module) else []
    if not has_moved:
        return ways
    own, wanted = module_weights.draws(module), module_weights.draws(model)
    has_all = own.items() >= wanted.items()
    if not has_all or (own != wanted and own != module_weights.draws(built(_Way(eager=True)))):
        ways += [replace(way, eager=True) for way in (_Way(), *ways)]
    if module.state_dict().keys() - model.state_dict().keys():
        ways.append(_Way(moved=False, copied=True))
    return ways


def _listed(names: Collection[str]) -> str:
    first = ", ".join(list(names)[:_NAMED_WEIGHTS])
    return f"{first} and more" if len(names) > _NAMED_WEIGHTS else first


def _distance(got: list[Any], wanted: list[Any]) -> float:
    """The largest norm(got - wanted) / norm(wanted) of any output. Infinite for other shapes."""
    if [x.shape for x in got] != [x.shape for x in wanted]:
        return math.inf
    pairs = zip(got, wanted, strict=True)
    return max((float((a - b).norm() / (b.norm() + 1e-300)) for a, b in pairs), default=0)
