"""What defines a scenario, and the `Stage`: the buffers and samplers that its calls use."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from kernelstudy.devices.definition import Buffers, Placement
from kernelstudy.engine.trial import Trial
from kernelstudy.method.judging import Expected
from kernelstudy.model.records import Fault, Outcome
from kernelstudy.oracle.exact import Oracle
from kernelstudy.oracle.operator import Rows
from kernelstudy.variants.calls.uses import Use
from kernelstudy.variants.sampler import Bind, Sampler

PLAIN = Placement()


@dataclass
class Stage:
    """Buffers that hold the inputs of the protocol's seed, and the variants bound to them."""

    trial: Trial
    oracle: Oracle
    binds: Mapping[str, Bind]
    right: set[str] = field(default_factory=set)  # checksums of results that passed `oracle`
    _placement: Placement = field(default=PLAIN, init=False)
    _buffers: Buffers | None = field(default=None, init=False)
    _samplers: dict[str, Sampler] = field(default_factory=dict, init=False)

    @property
    def buffers(self) -> Buffers:
        if not self._buffers:
            self.trial.shrink()
            self._buffers = self.trial.buffers(self._placement)
            self.trial.fill(self._buffers, self.trial.protocol.seed)
        return self._buffers

    def take_over(self, buffers: Buffers, samplers: Mapping[str, Sampler]) -> None:
        """Use buffers that exist already, and the variants that are bound to them."""
        self._buffers, self._samplers = buffers, dict(samplers)

    def move_to(self, placement: Placement) -> None:
        """Switch to buffers with another placement. The old ones are freed first."""
        if placement != self._placement:
            self._placement, self._buffers, self._samplers = placement, None, {}

    def make_room(self) -> None:
        """Free the buffers if the oracle may need their memory. `buffers` makes them again."""
        if self.trial.is_short_of_memory():
            self._buffers, self._samplers = None, {}
            self.trial.shrink()

    def sampler(self, outcome: Outcome) -> Sampler:
        """The variant, bound to the buffers. Call this only inside `trial.attend`."""
        if outcome.variant not in self._samplers:
            self._samplers[outcome.variant] = self.binds[outcome.variant](self.buffers)
        return self._samplers[outcome.variant]

    def called(self, sampler: Sampler, use: Use | None = None) -> Sampler:
        self.buffers.poison()
        sampler.call(use)
        return sampler


@dataclass(frozen=True)
class Lines:
    """The lines of torch that a step adds to a failure's script; see `reproduction.py`."""

    before: Sequence[str] = ()  # lines that change the inputs, or make earlier calls
    calls: Sequence[str] = ()  # lines that set `got`; they replace the script's one plain call


@dataclass(frozen=True)
class Step:
    """One check in a scenario: how to call each variant, and what its results must be."""

    words: str  # describes the step at the end of a message, such as "with x misaligned"
    # The lines that reproduce a failure, or a function that makes them from the fault. None if
    # plain torch cannot reproduce the step.
    lines: Lines | Callable[[Fault], Lines] | None = None
    use: Use | None = None
    placement: Placement = PLAIN
    # If set, this replaces the single call. It yields the sampler after each call to be judged.
    calls: Callable[[Outcome], Iterator[Sampler]] | None = None
    oracle: Oracle | None = None  # set if the step changes the inputs' values
    # If set, only these rows of the results are checked.
    rows: Rows | None = None
    expected: Sequence[Expected] = ()  # what the results must be in `rows`
    # The step permutes the inputs in memory, so a correct kernel may sum in another order.
    reorders_memory: bool = False


@dataclass(frozen=True)
class Scenario:
    name: str  # as users write it in `waive`, and as records store it
    meets: Callable[[Trial, Outcome], bool]
    # Yields the steps, given the variants that get this scenario. If it changes the stage's inputs,
    # it must put them back.
    steps: Callable[[Stage, Sequence[Outcome]], Iterator[Step]]
    is_layout: bool = False  # it changes strides or addresses, so a variant may refuse by raising
