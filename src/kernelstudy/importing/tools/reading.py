"""Tell which tool wrote a JSON file, and read its benchmarks."""

import json
import re
from pathlib import Path
from typing import Any

import msgspec

from kernelstudy.base.errors import InputError
from kernelstudy.importing.tools import google_benchmark, hyperfine, pyperf, pytest_benchmark
from kernelstudy.importing.tools.benchmarks import Benchmark, Tool

_TOOLS = (google_benchmark.TOOL, hyperfine.TOOL, pyperf.TOOL, pytest_benchmark.TOOL)
_JSON = re.compile(rb'\s*(\{\s*("|\}|$)|\[\s*[\[\]{])')
MAX_JSON_BYTES = 64 << 20  # a larger file is refused: parsing takes many times its size in memory


def is_json(file: Path, data: bytes) -> bool:
    """Whether the name or first bytes look like JSON, so that damaged JSON is not read as CSV."""
    return file.name.lower().endswith((".json", ".json.gz")) or bool(_JSON.match(data))


def read_benchmarks(label: str, data: bytes) -> tuple[str, list[Benchmark]]:
    """The name of the tool that wrote the file, and its benchmarks."""
    if len(data) > MAX_JSON_BYTES:
        raise InputError(f"{label}: a JSON file has at most {MAX_JSON_BYTES >> 20} MiB. Split it.")
    try:
        document = json.loads(data)  # msgspec would refuse the NaN that Google Benchmark writes
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{label}: is not valid JSON ({error}). Have the tool write it to a file itself, and "
            "let the tool finish."
        ) from None
    tool = next((tool for tool in _TOOLS if _wrote(tool, document)), None)
    if tool is None:
        names = ", ".join(tool.name for tool in _TOOLS)
        raise InputError(
            f"{label}: holds no results of a known tool ({names}). Check that a benchmark ran, or "
            "write a CSV file with the columns case, round, variant and time_us."
        )
    try:
        return tool.name, list(tool.read(document))
    except msgspec.ValidationError as error:
        raise InputError(
            f"{label}: is not what {tool.name} writes: {str(error)[:200]}. Import the file as it "
            "was written."
        ) from None


def _wrote(tool: Tool, document: Any) -> bool:
    match document.get(tool.results) if isinstance(document, dict) else None:
        case [dict() as first, *_]:
            return tool.mark in document or tool.mark in first
    return False
