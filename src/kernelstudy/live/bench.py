"""The entry point of `bench`: read its options, and time each case in the caller's process."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from kernelstudy.base.errors import InputError, MissingError
from kernelstudy.base.locks import holding, machine_lock
from kernelstudy.devices.registry import DEVICES
from kernelstudy.engine.steps import Engine
from kernelstudy.live.calls.arguments import Home, Passed, home_among, read_arguments, uncopied
from kernelstudy.live.calls.backward import Seeds, with_backward
from kernelstudy.live.calls.callees import Callee
from kernelstudy.live.calls.nestings import containers_in
from kernelstudy.live.case import prepare
from kernelstudy.live.checks.room import Room
from kernelstudy.live.holdings import holdings_of
from kernelstudy.live.options import Options, named_cases, named_variants, tolerance_of
from kernelstudy.live.progress import Progress
from kernelstudy.live.results.provenance import run_of, sources_of, study_of
from kernelstudy.live.results.result import BenchResult
from kernelstudy.live.state import State
from kernelstudy.live.timing.callers_process import Caller, left_as_found
from kernelstudy.live.timing.in_process import InProcess, Timed
from kernelstudy.method.stopping import stopping_of
from kernelstudy.model.keys import BOUNDARIES
from kernelstudy.variants.definition import Workspace
from kernelstudy.variants.failures import is_out_of_memory

_NOWHERE = Path(os.devnull)


def bench(
    variants: Mapping[str, Callable[..., Any]] | Callable[..., Any],
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    cases: Mapping[Any, Any] | None = None,
    reference: Callable[..., Any] | None = None,
    backward: bool = False,
    tolerance: Mapping[str, float] | None = None,
    check: bool = True,
    boundary: str = "e2e",
    vary: bool = True,
    profile: bool = False,
) -> BenchResult:
    """Time the first of `variants` against each of the others, and check what they all return.

    Args:
        variants: a dict of callables, or one callable. Functions, closures and modules all serve.
        *args: the arguments for each variant. Tensors, in any nesting, are copied.
        kwargs: the keyword arguments for each variant, which are copied in the same way.
        cases: in place of `args`, a dict from each case's name to its tuple of arguments.
        reference: a function, run in float64, to check against. The default is the last variant.
        backward: time both passes, and check the gradients of arguments and parameters.
        tolerance: `rtol` and `atol`, in place of the measured bound.
        check: False times without checking.
        boundary: on CUDA, "native" times the kernels alone.
        vary: False keeps every check from changing an argument's values or layout.
        profile: on CUDA, run torch's profiler too, for `why`. It slows later CUDA graphs a bit.
    """
    named = named_variants(variants, reference)
    check = check and (len(named) > 1 or reference is not None)
    options = Options(
        named,
        reference if check else None,
        backward,
        tolerance_of(tolerance),
        check,
        boundary,
        vary,
        profile,
    )
    passed = named_cases(args, kwargs, cases)
    home = _home(passed, options)
    waiting = partial(print, "bench: waiting for another measurement on this machine.", flush=True)
    timed: list[Timed] = []
    with (
        holding(machine_lock(), on_wait=waiting),
        left_as_found(home[1]) as caller,
        Progress() as shown,
    ):
        is_interrupted = _time_all(passed, home, options, caller, shown, timed)
    sources = sources_of(named, timed[-1].against or next(iter(named.values())))
    against = [x.against_name for x in timed]
    return BenchResult(run_of(timed, sources), sources, against, is_interrupted)


def _home(cases: Mapping[str, Passed], options: Options) -> Home:
    functions = [*options.variants.values(), options.reference]
    homes = {}
    for name, passed in cases.items():
        held = holdings_of(*functions, *uncopied(passed)).tensors.values()
        homes[home_among(passed, [x.tensor for x in held])] = name
    if len(homes) > 1:
        found = ", and ".join(f"'{name}' is {' on '.join(home)}" for home, name in homes.items())
        raise InputError(f"bench: of the `cases`, {found}. Call bench once for each.")
    ((library, place),) = homes
    device = place.partition(":")[0]
    if options.boundary not in (BOUNDARIES if (library, device) == ("torch", "cuda") else ("e2e",)):
        raise InputError(
            f"bench: boundary is {options.boundary!r}. Use 'e2e', or 'native' for torch tensors "
            "on CUDA."
        )
    if options.backward and library != "torch":
        raise InputError(
            f"bench: backward=True needs torch tensors, and these are {library}'s. Pass a "
            "function that returns the gradients instead."
        )
    if missing := DEVICES[device].missing():
        raise MissingError(f"bench: {missing}")
    return library, place


def _time_all(
    cases: Mapping[str, Passed],
    home: Home,
    options: Options,
    caller: Caller,
    progress: Progress,
    timed: list[Timed],
) -> bool:
    """Time each case, and append it to `timed`. True if Ctrl-C came after the first result."""
    try:
        for passed in cases.values() if options.check else ():
            Room(passed, home, len(options.variants)).require()
        for progress.case, passed in cases.items():
            _time(progress.case, passed, home, options, caller, progress, timed)
    except KeyboardInterrupt:
        if not timed:
            raise
        return True
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise MissingError(
            f"bench: the checks ran out of memory on {home[1]}. Pass fewer rows, or check=False."
        ) from None
    return False


def _time(
    name: str,
    passed: Passed,
    home: Home,
    options: Options,
    caller: Caller,
    progress: Progress,
    timed: list[Timed],
) -> None:
    room = Room(passed, home, len(options.variants))
    arguments, callees = read_arguments(passed, home), _callees(passed, options)
    with ExitStack() as stack:
        state = State([callee.holdings for callee in callees])
        state.add_arguments(containers_in(uncopied(passed)))
        stack.callback(state.give_back)
        if options.backward:
            state.forget_gradients()
        prepared = prepare(
            name, callees, arguments, state, options, caller.settings, progress, room
        )
        study = study_of(options, arguments, prepared)
        host = InProcess(study, prepared, caller.threads, progress)
        stack.callback(lambda: timed.extend(host.timed()))
        Engine(study, Workspace(_NOWHERE, _NOWHERE, _NOWHERE), host).measure(stopping_of(study))


def _callees(passed: Passed, options: Options) -> Sequence[Callee]:
    reference = {} if options.reference is None else {"": options.reference}
    seeds, others = Seeds(), uncopied(passed)
    return [
        Callee(
            name,
            source,
            with_backward(source, seeds) if options.backward else source,
            holdings_of(source, *others),
        )
        for name, source in {**options.variants, **reference}.items()
    ]
