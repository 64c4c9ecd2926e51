"""Read a study's `ops`: shipped operators by name, and users' own from their files."""

from typing import TypeAlias

from kernelstudy.operators import OPERATORS
from kernelstudy.operators.definition import Operator
from kernelstudy.operators.files import is_name, read_operator
from kernelstudy.study.fields import existing_file
from kernelstudy.study.nodes import Node

Operators: TypeAlias = dict[str, Operator]

# Users' files had these names before any shipped operator did.
_ALSO_OWN = {"cross_entropy", "cross_entropy_grad", "add_rmsnorm"}


def read_operators(node: Node) -> Operators:
    found: Operators = {}
    for entry in node.some("`ops`"):
        own = entry.text("an operator").endswith(".py")
        operator = _read_own(entry) if own else OPERATORS[entry.choice("operator", OPERATORS)]
        if found.setdefault(operator.name, operator) is not operator:
            raise entry.error(f"two operators are named '{operator.name}'. Rename one's file.")
    return found


def _read_own(node: Node) -> Operator:
    """The operator is named after its file."""
    file = existing_file(node, node.text("an operator"))
    if not is_name(file.stem) or file.stem.lower() in OPERATORS.keys() - _ALSO_OWN:
        raise node.error(
            f"'{file.stem}' cannot name an operator. Give the file the name of an identifier of "
            "up to 30 letters, which no shipped operator has."
        )
    try:
        return read_operator(file)
    except ValueError as error:
        raise node.error(f"{error}.") from None
