"""Show the planner's params for a shipped CPU kernel at one shape, and why."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from kernelstudy.base.errors import InputError

if TYPE_CHECKING:
    from kernelstudy.planner.explaining import Explanation


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("op", metavar="OP", help="a shipped operator")
    parser.add_argument("shape", metavar="SHAPE", help="such as 257x1538")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--boundary", default="e2e", help="native, or e2e (the default)")
    parser.add_argument("--threads", default="all", help="a count, or all (the default)")


def execute(arguments: Namespace) -> None:
    from kernelstudy.devices.machine import describe_machine
    from kernelstudy.planner import store
    from kernelstudy.planner.explaining import explanation
    from kernelstudy.planner.model import MODELLED
    from kernelstudy.problems import OPERATORS
    from kernelstudy.study.parsing.cases import expand
    from kernelstudy.study.parsing.yaml_nodes import Node
    from kernelstudy.variants.versions import compiler_version

    def node(text: str) -> Node:
        return Node(Path(), 0, text, "str")

    given = {"shapes": arguments.shape, "dtypes": arguments.dtype, "threads": arguments.threads}
    fields = {key: node(text) for key, text in (given | {"boundaries": arguments.boundary}).items()}
    op = node(arguments.op).choice("operator", MODELLED)
    case, *others = expand(fields, {op: OPERATORS[op]}, "e2e", "cpu", None)
    if others:
        raise InputError(f"'{arguments.shape}' is {1 + len(others)} shapes. Give just one.")
    calibration = store.find(describe_machine("cpu"), compiler_version())
    if not calibration:
        print(f"{case.id}: {store.UNCALIBRATED}")
        return
    print(case.id)
    _print_explanation(explanation(calibration, case))


def _print_explanation(found: "Explanation") -> None:
    from kernelstudy.report.document import names, numbers, table
    from kernelstudy.report.formats.plain_text import print_lines, table_lines
    from kernelstudy.report.wording import significant

    costs = table(
        f"{found.params}: {significant(found.time_us)} us, predicted",
        [*names("cost in the busiest thread"), *numbers("count", "each (ns)", "in all (us)")],
        (
            [term.name, f"{term.count:,.0f}", significant(term.cost_ns), significant(term.time_us)]
            for term in found.terms
        ),
    )
    changes = table(
        "With one param changed",
        [*names("param"), *numbers("us", "ratio")],
        (
            [param, significant(time_us), significant(time_us / found.time_us)]
            for param, time_us in found.changes_us.items()
        ),
    )
    for made in costs + changes:
        print_lines("", made.title, *table_lines(made))
