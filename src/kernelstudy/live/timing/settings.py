"""Save and restore the process-wide settings that affect a call, such as threads and TF32."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any, TypeAlias

from kernelstudy.devices import allocator

Settings: TypeAlias = Mapping[str, object]
_Access: TypeAlias = tuple[Callable[[], Any], Callable[[Any], object]]  # a getter and a setter
_MALLOC = "malloc"
# torch refuses to read an old TF32 flag that conflicts with a newer one, and a working folder may
# have been deleted.
_UNREADABLE = (RuntimeError, FileNotFoundError)


def current() -> Settings:
    found = {}
    for name, (read, _) in _accesses(sys.modules.get("torch")).items():
        try:
            found[name] = read()
        except _UNREADABLE:
            continue
    return found


@contextmanager
def applied(settings: Settings) -> Iterator[None]:
    """Apply `settings`. On leaving, restore every setting, whoever has changed it."""
    before = current()
    try:
        _apply(settings)
        yield
    finally:
        _apply(before)


def switch(present: Settings, wanted: Settings) -> None:
    """Change the settings to `wanted`. If only malloc's differ, as is usual, skip the rest."""
    if {**present, _MALLOC: wanted[_MALLOC]} == wanted:
        _apply({_MALLOC: wanted[_MALLOC]})
    else:
        _apply(wanted)


def with_present_malloc(settings: Settings) -> Settings:
    return {**settings, _MALLOC: allocator.thresholds()}


def _apply(settings: Settings) -> None:
    accesses = _accesses(sys.modules.get("torch"))
    for name, value in settings.items():
        read, write = accesses[name]
        with suppress(*_UNREADABLE):
            if read() == value:
                continue
        write(value)


@cache
def _accesses(torch: Any) -> dict[str, _Access]:
    found: dict[str, _Access] = {
        _MALLOC: (allocator.thresholds, allocator.set_thresholds),
        "folder": (os.getcwd, os.chdir),
    }
    if not torch:
        return found
    found |= {
        "threads": (torch.get_num_threads, torch.set_num_threads),
        "dtype": (torch.get_default_dtype, torch.set_default_dtype),
        "device": (torch.get_default_device, partial(_set_default_device, torch)),
        "grad": (torch.is_grad_enabled, torch.set_grad_enabled),
        "precision": (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    }
    backends = torch.backends
    flags = {  # setting an older TF32 flag also sets the newer ones, so those come last
        "cudnn": (backends.cudnn, ("enabled", "benchmark", "deterministic", "allow_tf32")),
        "cudnn.conv": (backends.cudnn.conv, ("fp32_precision",)),
        "cudnn.rnn": (backends.cudnn.rnn, ("fp32_precision",)),
        "cuda.matmul": (backends.cuda.matmul, ("fp32_precision",)),
        "mkldnn": (backends.mkldnn, ("enabled",)),
        "mkldnn.matmul": (backends.mkldnn.matmul, ("fp32_precision",)),
    }
    for place, (owner, names) in flags.items():
        for name in names:
            found[f"{place}.{name}"] = partial(getattr, owner, name), partial(setattr, owner, name)
    return found


def _set_default_device(torch: Any, device: Any) -> None:
    """Set torch's default device. "cpu" would leave a hook in every torch call, so pass None."""
    torch.set_default_device(None if device.type == "cpu" else device)
