"""Refuse a case of `bench` whose checks cannot fit in the memory that is free."""

from collections.abc import Iterable

from kernelstudy.base.errors import MissingError
from kernelstudy.devices import cuda
from kernelstudy.devices.machine import free_memory_bytes
from kernelstudy.live.calls.arguments import Home, Passed
from kernelstudy.live.calls.tensors import library_of
from kernelstudy.live.checks.problem import NOTHING, OPERATOR
from kernelstudy.model.dtypes import TENSOR_DTYPES, dtype_of
from kernelstudy.model.problem import Operand, Problem, Shape
from kernelstudy.oracle.memory import shortage


class Room:
    """One case, and the memory that is free before any of its arguments is copied."""

    def __init__(self, passed: Passed, home: Home, variants: int) -> None:
        dense = (x for x in passed.leaves if library_of(x) and not getattr(x, "is_nested", False))
        self._inputs = tuple(
            Operand("", tuple(x.shape), dtype_of(x)) for x in dense if dtype_of(x) in TENSOR_DTYPES
        )
        self._device, self._variants = home[1] if home[0] == "torch" else "cpu", variants
        self._host_bytes = free_memory_bytes()
        self._gpu_bytes = cuda.memory().usable_bytes if self._device.startswith("cuda") else 0

    def require(self, results: Iterable[tuple[str, Shape]] = ()) -> None:
        """Raise if the case cannot fit. `results` has each result's dtype and shape, if known."""
        outputs = tuple(Operand("", shape, dtype) for dtype, shape in results) or (NOTHING,)
        problem = Problem(OPERATOR, (), "", self._inputs, outputs, device=self._device)
        if lack := shortage(problem, False, self._device, self._variants, self._free_bytes):
            raise MissingError(
                f"bench: to check this case, {lack} free. Pass fewer rows, or check=False."
            )

    def _free_bytes(self, on_gpu: bool) -> int:
        return self._gpu_bytes if on_gpu else self._host_bytes
