"""Reach a name that torch or Triton does not promise to keep, and say so when it has gone."""

import pkgutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib import metadata
from typing import Any

from kernelstudy.base.errors import MissingError

_TESTED = "torch 2.11 with Triton 3.6, torch 2.13 with Triton 3.7, and torch 2.16 with Triton 3.9"


def find(name: str) -> Any:
    """`name` is written module:attribute, as in torch.cuda:_sleep."""
    with reading(name):
        return pkgutil.resolve_name(name)


def replaced(name: str, value: Any) -> AbstractContextManager[Any]:
    from unittest import mock  # slow to import, and few processes need it

    find(name)
    return mock.patch(name.replace(":", "."), value)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn a failure to read a private `name` into a MissingError that names the versions.

    Use it only around code that runs nothing of a variant's, whose errors it would hide.
    """
    try:
        yield
    except (ImportError, AttributeError, KeyError, TypeError) as error:
        installed = " and ".join(map(_release, ("torch", "triton")))
        raise MissingError(
            f"kernelstudy needs {name.replace(':', '.')}, which is missing or has changed with "
            f"{installed} ({error}). Upgrade kernelstudy, or install versions that it was tested "
            f"with: {_TESTED}."
        ) from None


def _release(library: str) -> str:
    with suppress(metadata.PackageNotFoundError):
        return f"{library} {metadata.version(library)}"
    return f"no {library}"
