"""One line of a profile."""

from dataclasses import dataclass, field

from kernelstudy.model.problem import Shape
from kernelstudy.model.study import shape_text
from kernelstudy.profiling.calls import Key, Recording


@dataclass(frozen=True)
class Entry:
    """All the calls of one operator or module, on tensors of the same shapes and dtypes."""

    name: str
    shapes: tuple[Shape, ...]
    dtypes: tuple[str, ...]
    calls: int
    time_us: float  # the total over all its calls
    share: float  # its share of the whole step's time
    obstacle: str  # why it cannot be replayed; blank if it can
    recording: Recording = field(repr=False, compare=False)
    key: Key = field(repr=False, compare=False)  # its key in `Recorder.recordings`

    @property
    def shapes_text(self) -> str:
        return ", ".join(shape_text(shape) or "1" for shape in self.shapes)
