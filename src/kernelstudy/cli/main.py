"""The command line, and the one place where errors become messages and exit statuses."""

import argparse
import importlib
import pkgutil
import sys
from collections.abc import Sequence

from kernelstudy import cli
from kernelstudy.errors import KernelstudyError, storage_error

_INTERRUPTED = 130


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        prog="kernelstudy",
        description='Turns "my kernel is faster" into a claim that a stranger can check.',
        epilog="Exit status: 0 done; 1 the evidence fails; 2 bad input; 3 no device or tool.",
    )
    commands = root.add_subparsers(metavar="COMMAND", required=True)
    for name in sorted({found.name for found in pkgutil.iter_modules(cli.__path__)} - {"main"}):
        module = importlib.import_module(f"{cli.__name__}.{name}")
        command = commands.add_parser(
            name.rstrip("_"), help=module.__doc__, description=module.__doc__
        )
        module.add_arguments(command)
        command.set_defaults(execute=module.execute)
    return root


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    try:
        arguments.execute(arguments)
    except KeyboardInterrupt:
        print("\nkernelstudy: interrupted. The same command resumes.", file=sys.stderr)
        return _INTERRUPTED
    except (KernelstudyError, OSError) as raised:
        error = storage_error(raised) if isinstance(raised, OSError) else raised
        print(f"kernelstudy: {error}", file=sys.stderr)
        return error.status
    return 0
