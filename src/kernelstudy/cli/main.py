"""The command line, and the one place where errors become messages and exit statuses."""

import argparse
import importlib
import io
import os
import pkgutil
import sys
from collections.abc import Sequence

from kernelstudy import __version__, cli
from kernelstudy.base.errors import KernelstudyError, print_error

_INTERRUPTED, _PIPE_CLOSED = 130, 141


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        prog="kernelstudy",
        description='Turns "my kernel is faster" into a claim that a stranger can check.',
        epilog="Exit status: 0 done; 1 a check, audit or gate failed; 2 bad input; "
        "3 a device or tool is missing.",
    )
    root.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = root.add_subparsers(metavar="COMMAND", required=True)
    for name in sorted({found.name for found in pkgutil.iter_modules(cli.__path__)} - {"main"}):
        module = importlib.import_module(f"{cli.__name__}.{name}")
        command = commands.add_parser(
            name.rstrip("_"), help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(command)
        command.set_defaults(execute=module.execute)
    return root


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Parse the arguments. Unknown options are an error unless the command sets `passed_on`."""
    root = parser()
    arguments, others = root.parse_known_args(argv)
    if others and "passed_on" not in arguments:
        root.error(f"unrecognized arguments: {' '.join(others)}")
    arguments.passed_on = [word for word in others if word != "--"]
    return arguments


def main(argv: Sequence[str] | None = None) -> int:
    if os.path.expanduser("~") == "~":  # no home folder, as for a container's unnamed user
        os.environ["HOME"] = os.sep
    if isinstance(sys.stdout, io.TextIOWrapper):  # escape what the terminal cannot encode
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = argparse.Namespace()
    try:
        arguments = parse(argv)
        arguments.execute(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`; Python would complain again on its last flush
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except KeyboardInterrupt:
        resumes = getattr(arguments, "resumes", False)  # set by commands that can resume
        advice = " The same command resumes the work." if resumes else ""
        print(f"\nkernelstudy: interrupted.{advice}", file=sys.stderr)
        return _INTERRUPTED
    except (KernelstudyError, OSError, MemoryError) as raised:
        return print_error(raised).status
    return 0
