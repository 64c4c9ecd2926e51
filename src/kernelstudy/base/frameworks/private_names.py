"""Look up a private name of torch or Triton, with a clear error if a release has removed it."""

import pkgutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib import metadata
from typing import Any

from kernelstudy.base.errors import MissingError

_TESTED = "torch 2.11 with Triton 3.6, torch 2.13 with Triton 3.7, and torch 2.16 with Triton 3.9"


def find(name: str) -> Any:
    """Look up `name`, which is written module:attribute, as in torch.cuda:_sleep."""
    with reading(name):
        return pkgutil.resolve_name(name)


def replaced(name: str, value: Any) -> AbstractContextManager[Any]:
    from unittest import mock  # slow to import, and few processes need it

    find(name)
    return mock.patch(name.replace(":", "."), value)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn a failure to read a private `name` into a MissingError that names the versions.

    Never run a variant's code inside this context, which would hide that code's own errors.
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
