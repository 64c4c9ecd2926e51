"""Store the disassembly of an entry point and its callees, and count the memory instructions."""

import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kernelstudy.base.hashing import document_hash
from kernelstudy.model.records import Accesses, Build
from kernelstudy.variants.definition import Task

_FUNCTION = re.compile(r"^[0-9a-f]+ <(.+)>:$")
_INSTRUCTION = re.compile(r"^\s*[0-9a-f]+:\s+(.*)$")
_TARGET = re.compile(r"(?:0x)?[0-9a-f]+ <([^>+@-]+)(@[^>+-]*)?([+-]0x[0-9a-f]+)?>")
_CONSTANTS = [
    f"--section={name}"
    for name in (
        *(".rodata", ".data"),  # ELF
        *("__const", "__literal4", "__literal8", "__literal16", "__cstring", "__data"),  # Mach-O
    )
]
_X86_ONE_LANE = re.compile(
    r"v?(\w+s[sdh]|mov[dq]|\w*broadcast[bwdq]|pinsr.|pextr.|(insert|extract)ps)$"
)


def with_disassembly(task: Task, build: Build, binaries: Sequence[Path], symbol: str) -> Build:
    """Add the disassembly to `build`. It is unchanged if objdump is absent or finds nothing."""
    if not task.keeps_code or not shutil.which("objdump"):
        return build
    listings = [_reachable(_functions(binary), symbol) for binary in binaries]
    bodies = [body for listing in listings for body in listing.values()]
    if not bodies:
        return build
    text = "".join(
        f"{name}:\n" + "".join(f"\t{line}\n" for line in body)
        for listing in listings
        for name, body in listing.items()
    )
    # Hash with numbers in place of symbols, whose template arguments may differ for equal code.
    order = {name: str(i) for listing in listings for i, name in enumerate(listing)}
    anonymous = re.sub(
        r"<([^>+-]+)", lambda match: "<" + order.get(match[1], match[1]), repr(bodies)
    )
    constants = [_objdump(binary, "-s", *_CONSTANTS) for binary in binaries]
    values = [re.findall(r"^ [0-9a-f]+ (.{35})", dump, re.MULTILINE) for dump in constants]
    kinds = Counter(classify(line) for body in bodies for line in body)
    return replace(
        build,
        code=(*build.code, task.keep_code(text, ".s.gz")),
        machine_code=document_hash([anonymous, values]),
        accesses=Accesses(kinds["vector"], kinds["gather"], kinds["scalar"]),
    )


def classify(instruction: str) -> str:
    """Classify an instruction's memory access as "vector", "gather" or "scalar".

    Returns "" if it has none, or only touches the stack or a constant.
    """
    mnemonic, _, operands = instruction.partition(" ")
    if re.match("lea|nop|data16|cs|prefetch|prfm|j|call|notrack", mnemonic):
        return ""
    if re.search(r"\((%r(?!sp|ip)|,)", operands):  # x86
        if "gather" in mnemonic or "scatter" in mnemonic:
            return "gather"
        wide = re.search("%[xyz]mm", operands) and not _X86_ONE_LANE.match(mnemonic)
        return "vector" if wide else "scalar"
    if re.match("ld|st", mnemonic) and re.search(r"\[x(?!29)", operands):  # Arm
        whole = re.match(r"q\d|\{ ?v\d+(\.\d+[bhsd])?[^}]*\}(?!\[)", operands)
        return "vector" if whole and not mnemonic.startswith("ld1r") else "scalar"
    return ""


def _objdump(binary: Path, *options: str) -> str:
    command = ["objdump", *options, binary.name]
    return subprocess.run(command, cwd=binary.parent, capture_output=True, text=True).stdout


def _functions(binary: Path) -> dict[str, list[str]]:
    functions: dict[str, list[str]] = {}
    body: list[str] = []
    for line in _objdump(binary, "-d", "--no-show-raw-insn").splitlines():
        if match := _FUNCTION.match(line):
            body = functions.setdefault(match[1].partition("@@")[0], [])
        elif match := _INSTRUCTION.match(line):
            body.append(" ".join(_TARGET.sub(r"<\1\3>", match[1]).split()))
    return functions


def _reachable(functions: dict[str, list[str]], symbol: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    pending = [symbol, f"_{symbol}"]  # Mach-O puts an underscore first
    while pending:
        name = pending.pop(0)
        if name in functions and name not in found:
            found[name] = functions[name]
            pending += re.findall(r"<([^>+-]+)>", "\n".join(functions[name]))
    return found
