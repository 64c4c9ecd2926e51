"""Write the folder of a study that replays the slowest *entries* (lines) of a profile."""

import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from safetensors.torch import save_file

from kernelstudy.base import shipped
from kernelstudy.base.errors import InputError
from kernelstudy.base.system import usable_cores
from kernelstudy.model.study import shape_text
from kernelstudy.problems.files.reading import read_operator
from kernelstudy.profiling.calls import NotReplayable
from kernelstudy.profiling.entry import Entry
from kernelstudy.profiling.replay.fidelity import time_alone
from kernelstudy.profiling.replay.shipped_kernels import ON_A_GPU
from kernelstudy.profiling.replay.source import Replay, replay_of
from kernelstudy.report.document import one_line
from kernelstudy.report.wording import clipped, counted, percent, significant
from kernelstudy.store.folder import MAX_FILE_BYTES

MAX_TOP, _MAX_LISTED = 100, 50
STUDY, LEFT_OUT = "study.yaml", "# Left out: "
_VALUES, _MAX_VALUES_BYTES = "values.safetensors", MAX_FILE_BYTES - 1024  # leave room for a header
_TORCH = "import torch\n\naten = torch.ops.aten\n"


@dataclass(frozen=True)
class Setting:
    device: str
    dtype: str
    threads: int
    is_here: bool  # the step ran in this process, so a replay's time can be compared with it


@dataclass(frozen=True)
class _Chosen:
    name: str  # the name of its operator's file, without .py
    entry: Entry
    replay: Replay
    remark: str  # why its replay's time differs from that in the model, if it does

    @property
    def shape(self) -> str:
        return shape_text(tuple(self.replay.sizes.values()))


def write_folder(folder: Path, entries: Sequence[Entry], setting: Setting, top: int) -> Path:
    """Write the study, either whole or not at all. Nothing in `folder` is overwritten."""
    _require_free(folder, [STUDY])
    with tempfile.TemporaryDirectory() as temporary:
        draft = Path(temporary)
        chosen, left_out = _write_operators(draft, entries, setting, top)
        if not chosen:
            reasons = "".join(f" {line}" for line in left_out[:3])
            raise InputError(f"no entry of this profile can be replayed.{reasons}")
        _write(draft / "mine.py", _own_kernels(chosen))
        variants = {"mine": ("python", {one.name: f"mine.py:{one.name}" for one in chosen})}
        if with_kernels := [one for one in chosen if one.replay.shipped]:
            write = _write_gpu_kernels if setting.device == "cuda" else _copy_cpu_kernels
            variants["shipped"] = write(draft, with_kernels)
        _write(draft / STUDY, _study(chosen, variants, left_out, setting) + _inputs(draft, chosen))
        shutil.rmtree(draft / "__pycache__", ignore_errors=True)
        _require_free(folder, os.listdir(draft))
        folder.mkdir(parents=True, exist_ok=True)
        for made in draft.iterdir():
            shutil.move(made, folder)
    return folder / STUDY


def _require_free(folder: Path, names: Sequence[str]) -> None:
    if folder.is_file():
        raise InputError(f"{folder}: is a file. Name a folder.")
    for name in names:
        if os.path.lexists(folder / name):
            raise InputError(f"{folder / name}: is there already. Name another folder.")


def _write(file: Path, text: str) -> None:
    file.write_text(text, encoding="utf-8")


def _write_operators(
    draft: Path, entries: Sequence[Entry], setting: Setting, top: int
) -> tuple[list[_Chosen], list[str]]:
    """Write the `top` slowest replayable entries. Also return why each slower one was left out."""
    chosen, left_out = list[_Chosen](), []
    for entry in entries:
        stem = _stem(entry.name)
        earlier = sum(_stem(one.entry.name).lower() == stem.lower() for one in chosen)
        file = draft / f"{stem}_{earlier + 1}.py"
        try:
            chosen.append(_tried(file, entry, setting, len(chosen) + 1))
        except (NotReplayable, InputError, ValueError) as error:
            file.unlink(missing_ok=True)
            reason = clipped(str(error).removesuffix(" Fix the operator.").rstrip("."), 300)
            left_out.append(one_line(f"{_described(entry)}: {reason}."))
        if len(chosen) == top:
            break
    return chosen, left_out


def _stem(name: str) -> str:
    """An identifier of at most 26 characters. An operator's name may have 30, with its number."""
    name = re.sub(r"^aten::(_scaled_dot_product_)?|_for_cpu", "", name)
    return re.sub(r"[^A-Za-z0-9]+", "_", name).lstrip("_0123456789")[:26].rstrip("_") or "module"


def _tried(file: Path, entry: Entry, setting: Setting, number: int) -> _Chosen:
    """Write an entry's operator file, and load it once, as reading the study will."""
    if entry.obstacle:
        raise NotReplayable(entry.obstacle)
    # A study's `inputs` key assigns stored values by name, across all operators. So if values are
    # stored, each operator's inputs get a suffix of their own.
    replay = replay_of(
        entry.recording, setting.dtype, f"_{number}" if entry.recording.values else ""
    )
    each_us = significant(entry.time_us / entry.calls)
    header = [_described(entry), f"In the model: {counted(entry.calls, 'call')} of {each_us} us."]
    if assumed := entry.recording.assumed:
        header.append(f"A trace does not record {', '.join(assumed)}. Check what is assumed below.")
    comment = "".join(f"# {one_line(line)}\n" for line in header)
    imports = _TORCH.replace("\n\n", "\n\nfrom kernelstudy import Tensor\n\n")
    declaration = replay.declaration()
    parts = [comment + (imports if "Tensor(" in declaration else _TORCH), declaration]
    _write(file, "\n\n".join([*parts, replay.function("torch_form")]))
    operator, remark = read_operator(file), ""
    problem = operator.problem(tuple(replay.sizes.values()), setting.dtype)
    is_comparable = setting.is_here and replay.pass_ == "forward"
    if is_comparable and (alone := time_alone(operator, problem, setting.device)):
        remark = alone.remark(entry.time_us / entry.calls)
    return _Chosen(file.stem, entry, replay, remark)


def _described(entry: Entry) -> str:
    shapes = f" of {clipped(entry.shapes_text, 100)}" if entry.shapes else ""
    return f"Entry {clipped(entry.name, 100)}{shapes}, {percent(entry.share)} of the step"


def _own_kernels(chosen: Sequence[_Chosen]) -> str:
    header = '"""Your kernels. Each starts as what the model runs: replace its body."""\n\n'
    return "\n\n".join([header + _TORCH, *(one.replay.function(one.name) for one in chosen)])


def _write_gpu_kernels(draft: Path, chosen: Sequence[_Chosen]) -> tuple[str, dict[str, str]]:
    parts = ['"""The Triton kernels that kernelstudy ships."""\n\nfrom kernelstudy import nn\n']
    for one in chosen:
        assert one.replay.shipped
        code = ON_A_GPU[one.replay.shipped.name].format(*one.replay.inputs)
        parts.append(one.replay.function(one.name, [f"return {code}"]))
    _write(draft / "shipped.py", "\n\n".join(parts))
    return "python", {one.name: f"shipped.py:{one.name}" for one in chosen}


def _copy_cpu_kernels(draft: Path, chosen: Sequence[_Chosen]) -> tuple[str, dict[str, str]]:
    names = {one.name: one.replay.shipped.name for one in chosen if one.replay.shipped}
    source, copies = shipped.KERNELS / "cpu", draft / "shipped"
    shutil.copytree(source, copies, ignore=shutil.ignore_patterns("*.cpp"))
    for name in names.values():
        shutil.copy(source / f"{name}.cpp", copies)
    return "cpp", {op: f"shipped/{name}.cpp:{name}" for op, name in names.items()}


def _inputs(draft: Path, chosen: Sequence[_Chosen]) -> str:
    """Store the model's real tensors, if recorded. Return the study's YAML that names them."""
    values = {name: tensor for one in chosen for name, tensor in one.replay.values.items()}
    kept = {
        name: tensor for name, tensor in values.items() if 0 < tensor.nbytes <= _MAX_VALUES_BYTES
    }
    lines = [f"# A run cannot hold the values of {name}." for name in values if name not in kept]
    if kept:
        save_file(kept, draft / _VALUES)
        lines += ["inputs:", *(f"  {name}: {_VALUES}:{name}" for name in kept)]
    return "".join(f"{line}\n" for line in lines)


def _study(
    chosen: Sequence[_Chosen],
    variants: dict[str, tuple[str, dict[str, str]]],
    left_out: Sequence[str],
    setting: Setting,
) -> str:
    lines = [
        *(LEFT_OUT + line for line in left_out[:_MAX_LISTED]),
        "name: captured",
        "question: What would other kernels gain for the whole step?",
        f"device: {setting.device}",
        f"dtypes: [{setting.dtype}]",
        *([f"threads: {min(setting.threads, usable_cores())}"] if setting.device == "cpu" else []),
        "ops:",
        *(f"  - {one.name}.py" + (f"  # {one.remark}" if one.remark else "") for one in chosen),
        "shapes:",
        *(f"  {one.name}: [{one.shape}]" for one in chosen),
        "step_shares:",
        *(f"  {one.name}: {int(one.entry.share * 1e6) / 1e6:f}" for one in chosen),
    ]
    if backward := [one.name for one in chosen if one.replay.pass_ == "backward"]:
        lines += ["passes:", *(f"  {name}: [backward]" for name in backward)]
    lines.append("variants:")
    for name, (kind, sources) in variants.items():
        lines += [f"  {name}:", f"    {kind}:"]
        lines += [f"      {op}: {source}" for op, source in sources.items()]
        lines += ["    flags: [-ffp-contract=off]"] if kind == "cpp" else []
    lines += ["  inductor: {baseline: inductor}", "  torch: {baseline: torch}"]
    lines.append(f"compare: [{', '.join(f'{name}/torch' for name in (*variants, 'inductor'))}]")
    return "\n".join(lines) + "\n"
