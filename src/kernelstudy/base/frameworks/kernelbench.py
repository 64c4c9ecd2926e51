"""Run a file in KernelBench's format, and build a module as its harness does."""

import ast
from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from kernelstudy.base.frameworks.default_weights import Moves
from kernelstudy.base.frameworks.seeding import seeded
from kernelstudy.base.modules import load_module

PIECES = ("Model", "get_inputs", "get_init_inputs")
_WEIGHTS_SEED = 42


def top_level_names(tree: ast.Module) -> set[str]:
    named = (ast.FunctionDef, ast.ClassDef)
    return {s.name for s in tree.body if isinstance(s, named)}.union(constants_of(tree))


def constants_of(tree: ast.Module) -> list[str]:
    return list(dict.fromkeys(name for statement in tree.body for name in _assigned(statement)))


def load_problem(path: Path, constants: Mapping[str, str], root: Path | None = None) -> ModuleType:
    """Import a problem's file. `constants` maps top-level names to literals that replace them."""
    return load_module(path, root, edit=partial(_replace, constants, None))


def load_candidate(
    path: Path, root: Path, problem: ModuleType, constants: Mapping[str, str]
) -> ModuleType:
    """Load a candidate with the problem's names in scope, as KernelBench does.

    If the candidate copies an assignment from the problem, such as `batch_size = 16`, then
    `constants` overrides that copy too.
    """
    original = ast.parse(Path(str(problem.__file__)).read_bytes())
    given = {name: value for name, value in vars(problem).items() if not name.startswith("__")}
    edit = partial(_replace, constants, {ast.dump(x) for x in original.body if _assigned(x)})
    return load_module(path, root, edit=edit, given=given)


def _replace(constants: Mapping[str, str], only: set[str] | None, tree: ast.Module) -> None:
    """Override each constant just after its assignment, so that later lines use the new value.

    With `only`, just the assignments whose `ast.dump` is in it are overridden.
    """
    statements, tree.body = tree.body, []
    for statement in statements:
        tree.body.append(statement)
        for name in _assigned(statement):
            if (literal := constants.get(name)) and (only is None or ast.dump(statement) in only):
                value = f"type({name})({literal})" if literal.startswith("[") else literal
                (added,) = ast.parse(f"{name} = {value}").body
                tree.body.append(ast.increment_lineno(added, statement.lineno - 1))


def _assigned(statement: ast.stmt) -> list[str]:
    nodes = ast.walk(statement) if isinstance(statement, ast.Assign | ast.AnnAssign) else ()
    return [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]


def built(module_class: Any, problem: ModuleType, moves: Moves | None = None) -> Any:
    """Build the module under a fixed seed, and add seeded offsets to weights that start constant.

    Two classes that make the same layers in the same order get the same weights.
    """
    moves = moves or Moves()
    with seeded(_WEIGHTS_SEED):
        given = problem.get_init_inputs()
    with seeded(_WEIGHTS_SEED), moves.while_building():
        module = module_class(*given)
    moves.apply(module)
    return module


def readied(module: Any, dtype: str, training: bool, dropout: bool = True) -> Any:
    """Cast the module and set its mode. Without `dropout`, dropout layers stay in eval mode."""
    import torch

    module = module.to(getattr(torch, dtype)).requires_grad_(False).train(training)
    for layer in () if dropout else module.modules():
        is_torchs = type(layer).__module__.startswith("torch.")
        has_rate = is_torchs and isinstance(getattr(layer, "dropout", None), float)
        if has_rate or "Dropout" in type(layer).__name__:
            layer.eval()
    return module


def drawn(problem: ModuleType, dtype: str, seed: int, device: str = "") -> list[Any]:
    """Call the problem's `get_inputs()` under `seed`, and cast its float tensors to `dtype`."""
    import torch

    with seeded(seed, device), torch.device(device) if device else nullcontext():
        given = problem.get_inputs()
    return [
        x.to(getattr(torch, dtype)) if torch.is_tensor(x) and x.is_floating_point() else x
        for x in ([given] if torch.is_tensor(given) else given)
    ]
