"""The natural ways (*forms*) to write an operator for torch.compile. The fastest is kept."""

from collections.abc import Callable
from functools import partial
from typing import Any

from kernelstudy.model.problem import Problem
from kernelstudy.variants.baselines import sdpa
from kernelstudy.variants.baselines.eager import LIBRARY, OTHER_FORMS
from kernelstudy.variants.definition import Task

NAMES = (LIBRARY, "written_out", "rotate_half", "causal_bias", "flex", *OTHER_FORMS)


def forms_of(task: Task) -> dict[str, Callable[[], Any]]:
    """For each form's name, a function that builds it. The param `form` selects just one."""
    import torch

    problem, operator = task.problem, task.operator
    if problem.shipped_name == "attention":
        forms = _of_attention(problem, task.device)
    else:
        own = {LIBRARY: operator.form("torch")}
        own |= {name: form for name, form in operator.forms.items() if name in NAMES}
        forms = {n: partial(form, torch, problem.dims, problem.dtype) for n, form in own.items()}
    if asked := task.variant.params.get("form"):
        name = str(asked) if asked in forms else LIBRARY
        return {name: forms[name]}
    return forms


def _of_attention(problem: Problem, device: str) -> dict[str, Callable[[], Any]]:
    """The forms of attention. Each makes its mask once, outside the compiled function."""
    queries, keys = problem.dims[3:5]
    forms: dict[str, Callable[[], Any]] = {LIBRARY: partial(_library, problem, device, False)}
    if device == "cuda" and 1 < queries < keys:
        forms["causal_bias"] = partial(_library, problem, device, True)
    return forms | {"flex": partial(_flex, problem, device)}


def _library(problem: Problem, device: str, as_bias: bool) -> Callable[..., Any]:
    import torch

    attend = torch.nn.functional.scaled_dot_product_attention
    masking, grouped = sdpa.masking(problem, device, as_bias), problem.dims[1] != problem.dims[2]
    return lambda q, k, v: attend(q, k, v, enable_gqa=grouped, **masking)


def _flex(problem: Problem, device: str) -> Callable[..., Any]:
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    _, heads, key_heads, queries, keys, _, _ = problem.dims
    earlier_keys, grouped = keys - queries, heads != key_heads

    def is_seen(batch: Any, head: Any, query: Any, key: Any) -> Any:
        return key <= query + earlier_keys

    mask = create_block_mask(is_seen, None, None, queries, keys, device) if queries > 1 else None
    return lambda q, k, v: flex_attention(q, k, v, block_mask=mask, enable_gqa=grouped)
