"""The kinds of variant and the baselines, by name. Importing them imports no peer."""

from kernelstudy.model.study import Variant
from kernelstudy.variants import command, cpp, python
from kernelstudy.variants.baselines import copy, eager, inductor, liger, mlx
from kernelstudy.variants.definition import Kind

KINDS: dict[str, Kind] = {"cpp": cpp.KIND, "python": python.KIND, "command": command.KIND}
BASELINES: dict[str, Kind] = {
    "inductor": inductor.KIND,
    "torch": eager.KIND,
    "mlx": mlx.KIND,
    "mlx-compile": mlx.COMPILED_KIND,
    "liger": liger.KIND,
    "copy": copy.KIND,
}


def kind_of(variant: Variant, op: str) -> Kind:
    return BASELINES[variant.source[op]] if variant.kind == "baseline" else KINDS[variant.kind]
