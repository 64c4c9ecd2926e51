"""Check a GPU's float64 reference results against the CPU's, since a GPU's can be wrong."""

from collections.abc import Callable, Iterator, Sequence

from kernelstudy.model.arrays import finite_part, is_near, largest, size_of
from kernelstudy.model.dtypes import Array, dtype_of, is_float, on_the_host

_FEW_ELEMENTS = 1 << 18  # a larger argument is cut down to about this many elements
_SAME = 1e-6  # results agree within this share of their norm, which is far above float64's error
# A result this much smaller than another is only float64's rounding error, which no two devices
# share. An example is the gradient of a bias that a norm then subtracts. The second limit is
# absolute, since the other result may be a mask's -1e38.
_NOISE, _MOST_NOISE = 1e-12, 1e-9


def is_confirmed(
    exact: Callable[[Sequence[Array]], Sequence[Array]], arguments: Sequence[Array], may_cut: bool
) -> bool | None:
    """Whether `exact` gives the same floats on the host and on the GPU. None if the host raises.

    With `may_cut`, it runs on the smallest leading part of the arguments that it accepts. The host
    goes first: an index out of range only raises there, but it destroys a GPU's context.
    """
    for part in (*(_leading_parts(arguments) if may_cut else ()), arguments):
        try:
            here = exact(list(map(on_the_host, part)))
        except Exception:
            continue
        pairs = zip(here, map(on_the_host, exact(part)), strict=True)
        # Integers are left out, since the CPU and the GPU may break a tie differently.
        floats = [(own, other) for own, other in pairs if is_float(dtype_of(own))]
        noise = min(_NOISE * max((_size(own) for own, _ in floats), default=0), _MOST_NOISE)
        return all(is_near(*pair, _SAME) or max(map(_size, pair)) < noise for pair in floats)
    return None


def _size(values: Array) -> float:
    return largest(abs(finite_part(values)))


def _leading_parts(arguments: Sequence[Array]) -> Iterator[list[Array]]:
    """Yield cut-down arguments to try, the smallest first.

    The largest argument is cut along its leading axes, and then along ever fewer of them. Each cut
    is tried on three sets of arguments: all that have the same lengths on those axes, those of them
    that also have the same rank, and the largest alone.
    """
    place = max(range(len(arguments)), key=lambda at: size_of(arguments[at]))
    whole, cuts, size = arguments[place], list[slice](), size_of(arguments[place])
    for length in whole.shape[:-1] or whole.shape:
        if size > _FEW_ELEMENTS:
            size //= length
            cuts.append(slice(kept := max(1, min(length, _FEW_ELEMENTS // size))))
            size *= kept
    for axes in range(len(cuts), 0, -1):
        alike = [at for at, x in enumerate(arguments) if x.shape[:axes] == whole.shape[:axes]]
        of_its_rank = [at for at in alike if arguments[at].ndim == whole.ndim]
        for cut in dict.fromkeys(map(tuple, (alike, of_its_rank, [place]))):
            yield [x[tuple(cuts[:axes])] if at in cut else x for at, x in enumerate(arguments)]
