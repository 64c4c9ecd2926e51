"""Refuse a study file that holds a credential which the run would have to store."""

from kernelstudy.base.credentials import HOW_TO_PASS, credentials_in
from kernelstudy.study.parsing.yaml_nodes import Node

# These keys are not checked. A credential in `env` is never stored, and a credential in the free
# text of `question` or `waive` is stored as "[hidden]".
_EXEMPT = ("env", "question", "waive")


def refuse_credentials(node: Node, key: str = "") -> None:
    if node.tag == "map":
        for name, value in node.pairs("this"):
            if str(name.value).lower() not in _EXEMPT:
                refuse_credentials(value, str(name.value))
        return
    words = [item.value for item in node.items() if isinstance(item.value, str)]
    if credentials_in(f"{key}={' '.join(words)}"):
        raise node.error(f"`{key}` holds what looks like a credential. {HOW_TO_PASS}")
    for item in node.items():
        if not isinstance(item.value, str):
            refuse_credentials(item, key)
