"""What a round records in raw/. Runs store these classes, so a new field needs a default.

The *pilot* comes before the rounds: it checks every variant, and chooses how many calls make a
sample. A *scenario* is an untimed check on edge cases. docs/method.md defines the other terms.
"""

import re
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from kernelstudy.model.problem import Shape
from kernelstudy.model.study import Param

CODE, OUTPUTS = "code", "outputs"  # the folders of generated code, and of whole outputs
TIMED = "timed"  # stands in for a scenario's name, for the timed calls and their inputs
UNSEEN = "unseen"  # likewise, in older runs only: timed calls on new input values
REARRANGED = "rearranged"  # likewise: an untimed call on the user's inputs, reordered
BUILD = "build"  # a `Fault.cause`: the variant did not build, and the run went on
# The values of `Fault.cause` for cheating: a variant caches its answers, tampers with the timer, or
# finishes its work after it returns. In older runs, REPEATS is only in `Outcome.findings`, and the
# variant still has a ratio.
UNEARNED = REPEATS, CLOCK, LATE = "repeats", "clock", "late"
INEXACT = "inexact"  # a `Fault.cause`: a baseline misses its bound, but only slightly
Phase: TypeAlias = Literal["build", "check", "screening", "selection", "pilot", "reported"]


@dataclass(frozen=True)
class Machine:
    """A machine's hardware and system. No field identifies the machine itself."""

    cpu: str
    architecture: str
    system: str
    cores: int
    memory_gib: int
    features: tuple[str, ...]
    gpu: str = ""
    driver: str = ""


NO_MACHINE = Machine("", "", "", 0, 0, ())


@dataclass(frozen=True)
class Conditions:
    """How disturbed the machine was during a round."""

    load: float
    others_busy: float  # cores that other processes kept busy, on average
    steal: float  # the share of time that a hypervisor took
    cpu_mhz: float | None = None


@dataclass(frozen=True)
class GpuState:
    """A GPU's clocks, temperature and throttling. A figure that NVML does not report is zero."""

    sm_mhz: int
    memory_mhz: int
    celsius: int
    throttled_by: tuple[str, ...]
    tells_throttling: bool = True


@dataclass(frozen=True)
class Fault:
    """What went wrong with a variant. Values are text, since JSON has no NaN."""

    cause: str  # wrong, differs, guard, input, error, crash, hang, memory, threads, clock, ...
    message: str
    # The name of the scenario in which the fault showed.
    input_class: str = TIMED
    index: Shape | None = None
    got: str = ""
    exact: str = ""
    tensor: str = ""  # the result in which `index` lies
    bound: str = ""
    error: float | None = None  # the relative RMS error of wrong whole results
    tolerance: tuple[float, float] | None = None  # an rtol and an atol that would pass
    count: tuple[int, int] | None = None  # the wrong elements, and the checked ones
    signal: int = 0  # the signal that ended the process, in a crash
    output: str = ""  # all that a compiler said
    reproduction: str = ""  # lines of torch that reproduce the fault
    # Set if the results do not match the declared tensors: "dtype" if all their shapes are right,
    # and otherwise "shape".
    mismatch: Literal["", "dtype", "shape"] = ""
    asked_bytes: int = 0  # the size of a failed GPU allocation, if torch's message gave it in GiB
    in_worker: bool = False  # the shared worker process ran out of memory, not the variant's own

    def __str__(self) -> str:
        if self.cause == BUILD:
            return f"not built: {self.message}"
        if self.tensor:
            element = f"{self.tensor}{list(self.index)}" if self.index else self.tensor
            bound = f" +/- {self.bound}" if self.bound else ""
            detail = f": {element} is {self.got}; expected {self.exact}{bound}"
        else:
            detail = f" at {list(self.index)}" if self.index is not None else ""
            detail += f": found {self.got}, but expected {self.exact}" if self.got else ""
        wrong, checked = self.count or (0, 0)
        if checked > 1:
            verb = "is" if wrong == 1 else "are"
            detail += f"; {wrong:,} of {checked:,} checked elements {verb} wrong"
        if self.error:
            detail += f"; its relative error is {self.error:.2g}"
        if self.tolerance:
            stated = '{{"rtol": {:g}, "atol": {:g}}}'.format(*self.tolerance)
            detail += f"; if that is meant, the tolerance {stated} passes it on these inputs"
        if self.input_class != TIMED:
            detail += f" (scenario: {self.input_class})"
        return self.message + detail


@dataclass(frozen=True)
class Accesses:
    """Static counts of the memory instructions in a kernel's code."""

    vector: int
    gather: int
    scalar: int


@dataclass(frozen=True)
class Build:
    binary: str = ""  # the compiled file's hash
    command: tuple[str, ...] = ()
    code: tuple[str, ...] = ()  # disassembly, PTX or Inductor's code, in the run's code/ folder
    machine_code: str = ""  # a hash of the instructions and constants, without addresses
    accesses: Accesses | None = None
    registers: dict[str, int] = field(default_factory=dict)  # per thread, by CUDA kernel
    local_bytes: dict[str, int] = field(default_factory=dict)  # stack and spills, per thread
    autotuned: dict[str, Param] = field(default_factory=dict)  # what triton.autotune chose
    form: str = ""  # which implementation of a baseline this is, if it has several
    others: tuple["Build", ...] = ()  # the other implementations, until the pilot picks the fastest
    forms_us: dict[str, float] = field(default_factory=dict)  # each form's time in the pilot


@dataclass(frozen=True)
class Resources:
    """The launch configuration and resource use of a GPU kernel, in its longest launch."""

    blocks: int
    threads: int  # in a block
    sm_share: float  # the share of multiprocessors that get a block, as a mean over its launches
    registers: int  # for a thread
    shared_bytes: int  # for a block
    occupancy: float | None  # torch's estimate of resident threads, over the most that fit
    local_bytes: int | None = None  # stack and spills per thread, if Triton or nvcc reports them


@dataclass(frozen=True)
class Kernel:
    """All launches of one GPU kernel in a call; or on a CPU, all calls of one torch operator."""

    name: str
    launches: int
    time_us: float
    resources: Resources | None = None

    @property
    def function(self) -> str:
        """Its name, without the type, namespaces and arguments of a C++ function."""
        head, *rest = re.split(r"(?<=\w)[<(]", self.name.replace("(anonymous namespace)", ""))
        return head.removeprefix("void ").rpartition("::")[2] if rest else self.name


@dataclass(frozen=True)
class Breakdown:
    """Where one untimed call spends its time. The profiler's figures come from a second call."""

    time_us: float
    fresh_bytes: int  # host memory that the call touched for the first time
    faults_us: float  # the cost of page-faulting `fresh_bytes` on this machine
    copies_us: float = 0.0  # time in torch's copies on a CPU, even within other operators
    outside_us: float = 0.0  # time outside all torch operators, in the shorter of the two calls
    # torch's outermost operators, except views, the longest first. On CUDA this holds kernels
    # instead, and the pilot moves them to `Outcome.kernels`.
    operators: tuple[Kernel, ...] = ()
    host_us: float = 0.0  # on CUDA: the time until the call returned, without synchronizing
    waits: int = 0  # how often the host waited for the GPU, before its last launch
    waits_us: float = 0.0  # how long those waits left the GPU idle
    allocating_us: float = 0.0  # how long calls such as cudaMalloc and cudaFree left the GPU idle


@dataclass(frozen=True)
class Ceilings:
    """A roofline's limits: the rate of a large matmul in `dtype`, and the memory bandwidth."""

    dtype: str
    tflop_per_s: float
    gb_per_s: float


@dataclass(frozen=True)
class Excerpt:
    """A stored slice of a flat tensor, from `start` on. `data` is a key of `Record.arrays`."""

    start: int
    data: str


@dataclass(frozen=True)
class Stretch:
    """A flat range of one result that is stored for every variant, and the limits on its values.

    `low` and `high` are keys of the record's `arrays`, in the result's own dtype.
    """

    result: int
    start: int
    stop: int
    low: str
    high: str


@dataclass(frozen=True)
class Limits:
    """The lowest and highest right values in one case, so that an audit needs no operator."""

    stretches: list[Stretch]
    whole: str  # a file under outputs/: the low limits of all results, then the high ones
    whole_in_rounds: bool  # whether rounds checked whole results, or only `stretches`


@dataclass
class Outcome:
    """What one variant did in one case. With `skipped` or `fault` set, it gets no ratio."""

    variant: str
    skipped: str = ""
    fault: Fault | None = None
    # Faults that are reported, but do not stop the variant from getting a ratio.
    findings: list[Fault] = field(default_factory=list)
    errors: dict[str, float] = field(default_factory=dict)  # worst error over bound, by scenario
    build: Build | None = None  # a round, unlike the pilot, stores only `Build.binary`
    params: dict[str, Param] = field(default_factory=dict)
    threads: int = 0
    threads_used: int = 0  # zero where it cannot be observed
    busy_cores: float = 0.0
    # It wrote into kernelstudy's own output buffers, whose guards catch out-of-bounds writes.
    guarded: bool = False
    own_process: bool = False  # it ran in its own process, not in the shared worker
    calls: int = 0
    times_us: list[float] = field(default_factory=list)  # per call, in the order taken
    output: str = ""  # a hash of all its results, if they were checked whole
    # In a pilot: the answers that passed, so that rounds can recognize them by checksum. Each key
    # names an input set and an answer's checksum, and each value is that answer's worst error.
    passed: dict[str, float] = field(default_factory=dict)
    kept: list[Excerpt] = field(default_factory=list)  # its results at `Limits.stretches`
    # In a pilot, on the timed inputs: the error's RMS over the exact RMS, for the worst result.
    rms_error: float | None = None
    lone_calls: int = 0  # in a pilot: the single calls checked for a rare wrong answer
    stall_us: float = 0.0  # in a pilot: the time per call that those calls lost to rare slow ones
    first_call_us: float = 0.0  # in end-to-end timing: the first call, with a baseline's compiling
    peak_bytes: int | None = None  # in a pilot: a call's peak memory, beyond its inputs
    kernels: list[Kernel] = field(default_factory=list)  # in a pilot on CUDA, the longest first
    own_share: float | None = None  # in a pilot: the share of its time in its own kernels
    breakdown: Breakdown | None = None  # in a pilot on a CPU or on CUDA
    # In the pilot of a FlashInfer-Bench definition: the largest absolute and relative error.
    distances: tuple[float, float] | None = None
    setting: str = ""  # for a variant with a sweep: the setting that won
    # The scenarios in which the variant raised an error on the inputs' layout.
    refused: list[str] = field(default_factory=list)
    lacked_memory: bool = False  # one of its checks was left out, since memory ran out

    @property
    def live(self) -> bool:
        return not self.skipped and self.fault is None

    @property
    def is_not_built(self) -> bool:
        """Whether the build failed. A kernel that raises or runs out of memory counts as built."""
        if not self.fault:
            return False
        cause = self.fault.cause
        return cause == BUILD or (not self.build and cause not in ("error", "memory"))

    @property
    def scenarios(self) -> list[str]:
        """The names of the scenarios in which the variant was called, in order."""
        faults = (*self.findings, *filter(None, [self.fault]))
        names = (*self.errors, *(fault.input_class for fault in faults), *self.refused)
        return [name for name in dict.fromkeys(names) if name not in (TIMED, UNSEEN)]


@dataclass
class CaseRecord:
    """The results of one case in one pilot or round."""

    case: str
    outcomes: list[Outcome]
    blocks: int = 0
    # The variant that was timed a second time, under the name "twin", to measure the noise.
    twin_of: str = ""
    orders: list[list[int]] = field(default_factory=list)  # by block: positions in `outcomes`
    inputs: list[str] = field(default_factory=list)  # a hash of each whole input
    kept_inputs: list[list[Excerpt]] = field(default_factory=list)
    gpu: GpuState | None = None
    limits: Limits | None = None  # in a pilot
    left_out: list[str] = field(default_factory=list)  # edge cases that did not apply here
    doubts: list[str] = field(default_factory=list)  # what the checks leave out
    # Why a wrong kernel would pass the checks too. If there is any reason, no variant gets a ratio.
    cannot_tell: list[str] = field(default_factory=list)
    # By a result's name: how far outside its limits a baseline may be, and still get a ratio. Such
    # a baseline is reported as INEXACT.
    leeway: dict[str, float] = field(default_factory=dict)
    ceilings: Ceilings | None = None  # in a pilot on CUDA, or where the problem counts its flops
    scenarios_s: float | None = None  # in a pilot: how long its scenarios took

    def outcome(self, variant: str) -> Outcome | None:
        return next((outcome for outcome in self.outcomes if outcome.variant == variant), None)


@dataclass(frozen=True)
class Record:
    """The pilot, or one round, of one shard: a group of cases that are measured together."""

    format: int
    run: str
    phase: Phase
    shard: int
    round: int
    started: str
    seconds: float
    machine: Machine
    versions: dict[str, str]
    conditions: Conditions
    cases: list[CaseRecord]
    arrays: dict[str, bytes]  # little-endian values of the storage type, by hash
    # A hash of the records of a sweep's selection rounds, which shows that the winner was picked
    # before this round.
    after_selection: str = ""

    def case(self, case: str) -> CaseRecord | None:
        """The record of `case`, or None if that case needed no more rounds."""
        return next((record for record in self.cases if record.case == case), None)
