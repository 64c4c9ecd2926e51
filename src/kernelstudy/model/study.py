"""A validated study. Runs store these classes, so a new field needs a default."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from kernelstudy.model.kinds import capabilities
from kernelstudy.model.problem import UNKNOWN, Problem, Shape
from kernelstudy.model.rules import CURRENT, Rules

Param: TypeAlias = bool | int | float | str
# The name of the control: one variant, timed a second time to measure the noise.
TWIN = "twin"
# The name of the check that passes the same gradient tensor to several backward calls. An `inplace`
# variant may overwrite that tensor, and so is allowed to fail it.
REUSED_GRAD = "reused-grad"
ALONE = ""  # the denominator's name, for a variant that `bench` times by itself
MAX_CASES = 10_000
MAX_SETTINGS = 256  # of one sweep
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.+-]{0,63}")  # of a study or a variant
CASE_NAME = re.compile(r"\w[\w .+=()×-]{0,63}")  # a case's name, as given to `bench`


def family_of(name: str) -> str:
    """The variant that a sweep's setting belongs to: `variant@2` gives `variant`."""
    return name.partition("@")[0]


def param_text(value: Param) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value) or '""'


def params_text(params: dict[str, Param]) -> str:
    return " ".join(f"{name}={param_text(value)}" for name, value in params.items())


def shape_text(shape: Shape) -> str:
    return "x".join(map(str, shape))


def case_id(op: str, shape: Shape, dtype: str, boundary: str, threads: int) -> str:
    return f"{op}-{shape_text(shape)}-{dtype}-{boundary}-t{threads}"


@dataclass(frozen=True)
class Case:
    id: str
    op: str
    shape: Shape
    dtype: str
    boundary: str
    threads: int
    control: bool = False
    problem: Problem = UNKNOWN
    share: float = 0.0  # this case's share of the time of a model's step, if the study gives it


def case_of(problem: Problem, boundary: str, threads: int, control: bool = False) -> Case:
    labels = problem.operator, problem.dims, problem.dtype, boundary, threads
    suffix = "" if problem.pass_ == "forward" else f"-{problem.pass_}"
    name = problem.name or case_id(*labels) + suffix + problem.repeat_text
    return Case(name, *labels, control, problem)


@dataclass(frozen=True)
class Auto:
    """The params that the planner's cost model chose for `params: auto`, before any timing."""

    calibration: tuple[str, ...] = ()  # the runs that the model was fitted on, if any
    fitted: tuple[tuple[str, Shape], ...] = ()  # their operators and shapes
    chosen: dict[str, dict[str, Param]] = field(default_factory=dict)  # by case
    predicted_us: dict[str, dict[str, float]] = field(default_factory=dict)  # by case and variant


@dataclass(frozen=True)
class Variant:
    """One implementation to time. A study's `kernel:` is already expanded to `cpp` or `python`."""

    name: str
    kind: str
    source: dict[str, str]  # for each operator: a baseline's name, a program, or file:symbol
    params: dict[str, Param] = field(default_factory=dict)
    threads: int | None = None
    # By scenario (an untimed check on edge cases): the user's reason why this variant may fail it.
    waive: dict[str, str] = field(default_factory=dict)
    files: tuple[str, ...] = ()  # files to copy into the run, besides its imports and includes
    compiler: str = ""
    flags: tuple[str, ...] = ()
    arrays: str = "torch"
    strided: bool = False  # it must accept any strides, so an error on one is a failure
    inplace: bool = False
    overwrites: tuple[str, ...] = ()  # the inputs that `inplace` names; empty means all
    shipped: bool = False
    rev: str = ""
    commit: str = ""  # the commit that `rev` named when the run began
    missing: str = ""  # for `rev: A..B`: the file or package that this commit lacks
    command: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    sweep: dict[str, tuple[Param, ...]] = field(default_factory=dict)
    auto: Auto | None = None
    units: tuple[str, ...] = ()  # a `cpp` variant's further translation units
    packages: dict[str, str] = field(default_factory=dict)  # import name -> path in the run
    interpreter: str = ""  # of a `python` variant; by default, kernelstudy's own

    def settings(self) -> dict[str, dict[str, Param]]:
        """Each combination of the swept values, by name. The last param varies fastest."""
        combinations = itertools.product(*self.sweep.values()) if self.sweep else ()
        return {
            f"{self.name}@{number}": dict(zip(self.sweep, values, strict=True))
            for number, values in enumerate(combinations, 1)
        }

    @property
    def is_setting(self) -> bool:
        return family_of(self.name) != self.name

    @property
    def is_baseline(self) -> bool:
        return capabilities(self.kind).peer

    @property
    def is_shipped_cpu(self) -> bool:
        return self.shipped and capabilities(self.kind).compiled

    def params_in(self, case: Case, setting: str = "") -> dict[str, Param]:
        """Its params in this case, with a sweep's winning `setting` or the planner's choice."""
        chosen = self.auto.chosen.get(case.id, {}) if self.auto else {}
        return self.params | chosen | (self.settings()[setting] if setting else {})

    def threads_in(self, case: Case) -> int:
        return self.threads or case.threads

    def may_change(self, problem: Problem) -> list[int]:
        """The positions of the inputs that this variant may overwrite."""
        return [
            index
            for index, operand in enumerate(problem.inputs)
            if index in problem.changeable
            or operand.name in self.overwrites
            or (self.inplace and not self.overwrites)
        ]

    def is_copy(self, case: Case) -> bool:
        return self.is_baseline and self.source.get(case.op) == "copy"

    def tolerates(self, input_class: str) -> bool:
        """Whether the variant still gets a ratio after a wrong answer in this scenario."""
        declared = self.inplace and input_class == REUSED_GRAD
        return self.is_baseline or declared or input_class in self.waive


def commit_ranges(variants: Iterable[Variant]) -> dict[str, list[str]]:
    """Map each variant that had `rev: A..B` to the variants made from it, oldest commit first."""
    ranges: dict[str, list[str]] = {}
    for variant in variants:
        if ".." in variant.rev:
            ranges.setdefault(variant.name.rpartition(".")[0], []).append(variant.name)
    return ranges


@dataclass(frozen=True)
class Protocol:
    rounds: int = 10
    blocks: int = 30
    samples: int = 1
    sample_ms: float = 1.0
    margin: float = 0.02
    seed: int = 1
    cache: str = "warm"  # a study on CUDA has "cold" unless it says otherwise
    timeout_s: float = 30.0
    keep_mb: int = 256
    shard_cases: int = 200
    selection_rounds: int = 4
    selection_blocks: int = 8
    fork: bool = True
    keep_going: bool = False  # if a variant does not build, the run goes on with the others


@dataclass(frozen=True)
class Study:
    name: str
    question: str
    device: str
    cases: tuple[Case, ...]
    variants: tuple[Variant, ...]
    compare: tuple[tuple[str, str], ...]
    identical: tuple[tuple[str, ...], ...] = ()
    protocol: Protocol = Protocol()
    quick: bool = False  # the protocol is shortened, for a rough first result
    rules: Rules = CURRENT
    # Unless this is "fixed", a case may stop before it has had `protocol.rounds` rounds; see
    # method/looks.py.
    stopping: Literal["fixed", "auto", "gate"] = "fixed"
    timed_by: str = ""  # the tool that timed an imported run, whose rounds are unpaired
    checked: bool = True  # `bench` can time without checking
    short_rounds: bool = False  # for `bench`: if calls are slow, a round has only 3 blocks

    def variant(self, name: str) -> Variant:
        return next(variant for variant in self.variants if variant.name == name)

    def described(self, name: str) -> str:
        """The name to show: for a sweep's setting, with its params, as in `v@2 (BLOCK=64)`."""
        if family_of(name) == name:
            return name
        return f"{name} ({params_text(self.variant(family_of(name)).settings()[name])})"

    @property
    def swept(self) -> list[Variant]:
        return [variant for variant in self.variants if variant.sweep]

    @property
    def shards(self) -> list[tuple[Case, ...]]:
        """The cases, split into groups of `shard_cases`. Each group is measured separately."""
        size = self.protocol.shard_cases
        return [self.cases[start : start + size] for start in range(0, len(self.cases), size)]
