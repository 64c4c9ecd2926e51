"""What defines a scenario, and the stage on which its calls are made."""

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
    right: set[str] = field(default_factory=set)  # hashes of results that `oracle` has passed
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

    def move_to(self, placement: Placement) -> None:
        """The old buffers go before the new ones come."""
        if placement != self._placement:
            self._placement, self._buffers, self._samplers = placement, None, {}

    def make_room(self) -> None:
        """For the oracle, where memory is short. The buffers come back when they are needed."""
        if self.trial.is_short_of_memory():
            self._buffers, self._samplers = None, {}
            self.trial.shrink()

    def sampler(self, outcome: Outcome) -> Sampler:
        """Only while the trial attends to that variant."""
        if outcome.variant not in self._samplers:
            self._samplers[outcome.variant] = self.binds[outcome.variant](self.buffers)
        return self._samplers[outcome.variant]

    def called(self, sampler: Sampler, use: Use | None = None) -> Sampler:
        self.buffers.poison()
        sampler.call(use)
        return sampler


@dataclass(frozen=True)
class Lines:
    """What a step adds to a plain call, in torch. See `reproduction`."""

    before: Sequence[str] = ()  # that change the inputs, or make earlier calls
    calls: Sequence[str] = ()  # that set `got`, in place of one call


@dataclass(frozen=True)
class Step:
    """One way to call each variant. Its whole results are judged, unless it has `rows`."""

    words: str  # they follow "running", or "wrong output"
    # None where torch cannot do the same. Hard values depend on the row that was wrong.
    lines: Lines | Callable[[Fault], Lines] | None = None
    use: Use | None = None
    placement: Placement = PLAIN
    # In place of a single call: it yields the variant's sampler after each call to be judged.
    calls: Callable[[Outcome], Iterator[Sampler]] | None = None
    oracle: Oracle | None = None  # of other values than the stage's
    rows: Rows | None = None
    expected: Sequence[Expected] = ()  # of `rows`


@dataclass(frozen=True)
class Scenario:
    name: str  # which `waive` takes, and records store
    meets: Callable[[Trial, Outcome], bool]
    # Given the variants that meet it. It may change the stage's inputs, and then puts them back.
    steps: Callable[[Stage, Sequence[Outcome]], Iterator[Step]]
    is_layout: bool = False  # so a variant may refuse it by raising
