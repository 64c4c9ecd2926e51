"""Which tensors of a call are checked, and where each callable keeps its version of them.

The *trusted callable*, which is the reference or else the last variant, decides that. The checked
tensors are those that it returns, the gradients that it computes, and the parameters that it
updates. If it returns nothing, every tensor that it writes is checked.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from kernelstudy.live.calls import nestings
from kernelstudy.live.calls.arguments import Arguments, Given
from kernelstudy.live.calls.callees import Callee
from kernelstudy.live.calls.return_values import plain, tensors_in
from kernelstudy.live.holdings import Held
from kernelstudy.live.state import Key, State, Values, same_bytes
from kernelstudy.model.dtypes import TENSOR_DTYPES, dtype_of
from kernelstudy.model.problem import Shape
from kernelstudy.model.records import Fault
from kernelstudy.variants.failures import Misbehaviour


@dataclass(frozen=True, eq=False)
class Output:
    """One tensor to check, and where to find it after a call of one callable.

    A *held* tensor is one that the callable reaches by itself, such as a module's weight.
    """

    name: str
    place: Literal["returned", "argument's gradient", "gradient", "written"]
    shape: Shape
    path: nestings.Path = ()  # the path in the return value, or the argument's index
    held: Held | None = None

    @property
    def is_incidental(self) -> bool:
        """Whether this is a gradient or a module's state, which may rightly be all zeros."""
        return self.place != "returned" and not (self.held and _is_bare(self.held))


def own_outputs(callee: Callee, arguments: Arguments) -> list[Output]:
    found = [
        Output(nestings.name_of("output", path), "returned", shape, path)
        for path, (_, shape) in callee.returned.items()
    ]
    for index in callee.differentiates:
        name = f"{arguments.names[index]}.grad"
        found.append(Output(name, "argument's gradient", (), (index,)))
    for aspect, place in callee.changes:
        held = callee.holdings.tensors.get(place) if aspect in ("values", "gradient") else None
        if held and held.role != "optimizer":
            found.append(_of_held(held, is_gradient=aspect == "gradient"))
    return found


def _of_held(held: Held, is_gradient: bool) -> Output:
    shape = () if getattr(held.tensor, "is_nested", False) else tuple(held.tensor.shape)
    if is_gradient:
        return Output(f"{held.name}.grad", "gradient", shape, held=held)
    return Output(held.name, "written", shape, held=held)


def _is_bare(held: Held) -> bool:
    """Whether a held tensor is plain data: it belongs to no module, and needs no gradient."""
    return held.role == "tensor" and not getattr(held.tensor, "requires_grad", False)


def read(outputs: Sequence[Output], returned: Any, given: Given, arguments: Arguments) -> list[Any]:
    """Collect `outputs` after a call. They are the callable's own tensors, and not copies."""
    found = tensors_in(returned, arguments)
    if any(x.place == "returned" and x.path not in found for x in outputs):
        wanted = (x.name for x in outputs if x.place == "returned")
        got = ", ".join(nestings.name_of("output", path) for path in found) or "no tensor"
        message = "returned other tensors than expected"
        raise Misbehaviour(Fault("wrong", message, got=got, exact=", ".join(wanted)))
    return [
        found[x.path] if x.place == "returned" else plain(_left(x, given), arguments)
        for x in outputs
    ]


def _left(output: Output, given: Given) -> Any:
    tensor = output.held.tensor if output.held else given.views[output.path[0]]
    if output.place == "written":
        return tensor
    gradient = getattr(tensor, "grad", None)
    return 0 * tensor.detach().nan_to_num() if gradient is None else gradient


@dataclass(frozen=True)
class Pairing:
    wanted: Sequence[Output]  # the trusted callable's outputs
    by_variant: Mapping[str, Sequence[Output]]  # each variant's outputs, in that order
    left_out: Sequence[str]  # gradients and parameters that some variant does not have


def paired(
    trusted: Callee, variants: Sequence[Callee], arguments: Arguments, state: State
) -> Pairing:
    """Match each of the trusted callable's outputs with each variant's.

    If a callable has results, any plain tensor that it also writes is assumed to be scratch space,
    and is not checked.
    """
    wanted = [
        x
        for x in own_outputs(trusted, arguments)
        if not (x.held and dtype_of(x.held.tensor) not in TENSOR_DTYPES)
        and not (x.held and _is_bare(x.held) and (trusted.returned or trusted.overwrites))
    ]
    found = {v.name: list(_counterparts(wanted, v, arguments, state)) for v in variants}
    kept = [at for at in range(len(wanted)) if all(own[at] for own in found.values())]
    left_out = [
        x.name
        for at, x in enumerate(wanted)
        if at not in kept and x.held and x.held.role != "buffer"
    ]
    by_variant = {name: [x for at in kept if (x := own[at])] for name, own in found.items()}
    return Pairing(_named_apart([wanted[at] for at in kept]), by_variant, left_out)


def _named_apart(outputs: Sequence[Output]) -> list[Output]:
    """Number any repeated names, since two modules may each have a `weight`."""
    names = [x.name for x in outputs]
    return [
        replace(x, name=f"{x.name}#{at}") if names.index(x.name) < at else x
        for at, x in enumerate(outputs)
    ]


def _counterparts(
    wanted: Sequence[Output], variant: Callee, arguments: Arguments, state: State
) -> Iterator[Output | None]:
    own = own_outputs(variant, arguments)
    returned = _returned_alike([x for x in wanted if x.place == "returned"], own)
    bare = [x for x in own if x.place == "written" and x.held and _is_bare(x.held)]
    spare = [x for x in own if x.place == "returned"] if not returned else []
    taken: set[Key] = set()
    for output in wanted:
        if variant.error or output.place == "argument's gradient":
            yield output
        elif output.place == "returned":
            yield (
                returned.get(output.path)
                or (not variant.returned and _take(bare, output))
                or output
            )
        elif output.held and _is_bare(output.held):
            # A variant that returns and writes nothing is checked on the tensor that it should have
            # written.
            is_idle = not own
            yield _take(bare, output) or _take(spare, output) or (output if is_idle else None)
        else:
            yield _of_the_same_weight(output, variant, taken, state) or (None if own else output)


def _returned_alike(wanted: Sequence[Output], own: Sequence[Output]) -> dict[Any, Output]:
    """Match returned tensors by key if both sides have named or equal keys, and else in order."""
    own = [x for x in own if x.place == "returned"]

    def has_keys(outputs: Sequence[Output]) -> bool:
        return any(isinstance(step, str) for x in outputs for step in x.path)

    if (has_keys(wanted) and has_keys(own)) or {x.path for x in wanted} == {x.path for x in own}:
        return {x.path: x for x in own}
    if len(wanted) == len(own):
        return {x.path: mine for x, mine in zip(wanted, own, strict=True)}
    return {x.path: replace(x, path=("?",)) for x in wanted if own}  # so `read` reports a mismatch


def _take(candidates: list[Output], output: Output) -> Output | None:
    """Remove and return the match for `output`: the same tensor, or else the first of its shape."""
    alike = [x for x in candidates if x.shape == output.shape]
    same = (x for x in alike if x.held and output.held and x.held.tensor is output.held.tensor)
    if found := next(same, alike[0] if alike else None):
        candidates.remove(found)
    return found


def _of_the_same_weight(
    output: Output, variant: Callee, taken: set[Key], state: State
) -> Output | None:
    """Find the variant's own version of the weight, or weight's gradient, that `output` names.

    That is a tensor which started with the same values. One of the same name is preferred.
    """
    assert output.held
    theirs, is_gradient = output.held, output.place == "gradient"
    aspect: Literal["gradient", "values"] = "gradient" if is_gradient else "values"
    changed = {place for its, place in variant.changes if its == aspect}
    candidates = [
        (place, held)
        for place, held in variant.holdings.tensors.items()
        if (aspect, place) not in taken
        and held.role != "optimizer"
        and not getattr(held.tensor, "is_nested", False)
        and tuple(held.tensor.shape) == output.shape
    ]
    candidates.sort(
        key=lambda x: (
            x[0] not in changed,
            x[1].tensor is not theirs.tensor,
            x[1].name != theirs.name,
        )
    )
    for place, held in candidates:
        if theirs.role == "buffer" and place not in changed:
            # The trusted callable's buffer may be scratch space, which a variant need not write.
            break
        if held.tensor is theirs.tensor or _start_alike(place, id(theirs.tensor), state):
            taken.add((aspect, place))
            return _of_held(held, is_gradient)
    return None


def _start_alike(one: int, other: int, state: State) -> bool:
    first, second = (state.start.get(("values", place)) for place in (one, other))
    if not isinstance(first, Values) or not isinstance(second, Values):
        return False
    return bool(first.copy.dtype == second.copy.dtype and same_bytes(first.copy, second.copy))
