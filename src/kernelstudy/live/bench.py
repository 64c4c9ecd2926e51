"""`bench` itself."""

import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from kernelstudy.base.errors import InputError, MissingError
from kernelstudy.base.locks import holding, machine_lock
from kernelstudy.base.system import usable_memory_bytes
from kernelstudy.devices.registry import DEVICES
from kernelstudy.engine.steps import Engine
from kernelstudy.engine.trial import Live
from kernelstudy.live.arguments import home_of, library_of, read_arguments
from kernelstudy.live.callers_process import Caller, as_guest
from kernelstudy.live.in_process import InProcess
from kernelstudy.live.problem import Expectations, problem_of
from kernelstudy.live.provenance import provenance_of, sources_of, study_of
from kernelstudy.live.reference import find_yardstick
from kernelstudy.live.result import BenchResult
from kernelstudy.live.variant_turns import Guest
from kernelstudy.method.stopping import stopping_of
from kernelstudy.model.keys import BOUNDARIES, MAX_VARIANTS, MIN_VARIANTS
from kernelstudy.model.study import NAME, TWIN
from kernelstudy.store.folder import RunFolder
from kernelstudy.store.run import Run
from kernelstudy.variants.definition import Kind, Workspace
from kernelstudy.variants.sampler import is_out_of_memory

_NOWHERE = Path(os.devnull)
_BYTES_TO_CHECK = 80  # for each element of the largest tensor, while its bound is measured


def bench(
    variants: Mapping[str, Callable[..., Any]],
    *args: Any,
    reference: Callable[..., Any] | None = None,
    boundary: str = "e2e",
    vary: bool = True,
) -> BenchResult:
    """Time the first of `variants` against each of the others, and check what they all return.

    Each is called with copies of `args`. Outputs are checked against `reference` in float64, or
    else against the last variant's. On CUDA, `boundary="native"` times the kernels alone. With
    `vary=False`, no check rearranges an argument's values.
    """
    _require_variants(variants, reference)
    library, place = home_of(args)
    device = place.partition(":")[0]
    if boundary not in (BOUNDARIES if (library, device) == ("torch", "cuda") else ("e2e",)):
        raise InputError(
            f"bench: boundary is {boundary!r}. Use 'e2e', or 'native' for torch tensors on CUDA."
        )
    if missing := DEVICES[device].missing():
        raise MissingError(f"bench: {missing}")
    waiting = partial(print, "bench: waiting for another measurement on this machine.", flush=True)
    called = [*variants.values(), reference]
    with holding(machine_lock(), on_wait=waiting), as_guest(place, called) as caller:
        try:
            return _measure(dict(variants), args, reference, boundary, vary, caller)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            raise MissingError(
                f"bench: the checks ran out of memory on {place}. They need about "
                f"{_BYTES_TO_CHECK} bytes for each element of the largest result. Pass fewer rows."
            ) from None


def _measure(
    variants: Mapping[str, Callable[..., Any]],
    args: Sequence[Any],
    reference: Callable[..., Any] | None,
    boundary: str,
    vary: bool,
    caller: Caller,
) -> BenchResult:
    library, place = home_of(args)
    _require_memory(args, library, place)
    arguments = read_arguments(args, library, place.partition(":")[0])
    guests = {
        name: Guest(function, arguments.timed(function, boundary), caller.settings)
        for name, function in variants.items()
    }
    yardstick, measured = find_yardstick(variants, arguments, reference)
    problem, sources = problem_of(yardstick), sources_of(variants, yardstick.function)
    study = study_of(list(variants), arguments, problem, boundary)
    kinds = {name: _kind(guest) for name, guest in guests.items()}
    host = InProcess(
        provenance_of(study, sources),
        Live(Expectations(yardstick, measured).operator(vary), kinds),
        caller.threads,
        doubts=yardstick.doubts(),
    )
    DEVICES[study.device].warm_up()
    Engine(study, Workspace(_NOWHERE, _NOWHERE, _NOWHERE), host).measure(stopping_of(study))
    return BenchResult(Run(RunFolder(_NOWHERE), host.provenance, [host.records]), sources)


def _kind(guest: Guest) -> Kind:
    return Kind(load=lambda task, build: guest, is_function=True)


def _require_variants(variants: object, reference: object) -> None:
    if not isinstance(variants, Mapping) or not MIN_VARIANTS <= len(variants) <= MAX_VARIANTS:
        raise InputError(
            f"bench: give a dict of {MIN_VARIANTS} to {MAX_VARIANTS} callables first, as in "
            "bench({'new': new, 'old': old}, x)."
        )
    for name in variants:
        if not isinstance(name, str) or not NAME.fullmatch(name) or name == TWIN:
            raise InputError(
                f"bench: {name!r} cannot name a variant. Use up to 64 letters, digits, '-', '_', "
                f"'+' and '.'. The name '{TWIN}' is that of the control."
            )
    if len({name.lower() for name in variants}) < len(variants):
        raise InputError("bench: two names differ only in letter case. Rename one.")
    named = {f"'{name}'": function for name, function in variants.items()}
    for who, function in (named | ({} if reference is None else {"reference": reference})).items():
        if not callable(function):
            raise InputError(
                f"bench: {who} is a {type(function).__name__}. Pass the function, not its result."
            )


def _require_memory(args: Sequence[Any], library: str, place: str) -> None:
    """Where the values are checked."""
    needed = _BYTES_TO_CHECK * max(math.prod(x.shape) for x in args if library_of(x))
    if library == "torch" and place != "cpu":
        cuda = sys.modules["torch"].cuda
        free = cuda.mem_get_info()[0] + cuda.memory_reserved() - cuda.memory_allocated()
    else:
        place, free = "the host", min(psutil.virtual_memory().available, usable_memory_bytes())
    if needed > free:
        raise MissingError(
            f"bench: checking these arguments takes about {needed / 2**30:.0f} GiB on {place}, and "
            f"{free / 2**30:.0f} GiB are free. Pass fewer rows, or write a study."
        )
