"""Check a GPU's float64 reference results against the CPU's, since a GPU's can be wrong."""

from collections.abc import Callable, Iterator, Sequence

from kernelstudy.model.arrays import is_near, size_of
from kernelstudy.model.dtypes import Array, dtype_of, is_float, on_the_host

_FEW_ELEMENTS = 1 << 18  # a larger argument is cut down to about this many elements
_SAME = 1e-6  # results agree within this share of their norm, which is far above float64's error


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
        return all(is_near(own, other, _SAME) for own, other in pairs if is_float(dtype_of(own)))
    return None


def _leading_parts(arguments: Sequence[Array]) -> Iterator[list[Array]]:
    """Yield cut-down arguments to try, the smallest first.

    The largest argument is cut along its leading axes, and then along ever fewer of them. Each cut
    is tried on three sets of arguments: all that have the same lengths on those axes, those of them
    that also have the same rank, and the largest alone.
    """
    place = max(range(len(arguments)), key=lambda at: size_of(arguments[at]))
    largest, cuts, size = arguments[place], list[slice](), size_of(arguments[place])
    for length in largest.shape[:-1] or largest.shape:
        if size > _FEW_ELEMENTS:
            size //= length
            cuts.append(slice(kept := max(1, min(length, _FEW_ELEMENTS // size))))
            size *= kept
    for axes in range(len(cuts), 0, -1):
        alike = [at for at, x in enumerate(arguments) if x.shape[:axes] == largest.shape[:axes]]
        of_its_rank = [at for at in alike if arguments[at].ndim == largest.ndim]
        for cut in dict.fromkeys(map(tuple, (alike, of_its_rank, [place]))):
            yield [x[tuple(cuts[:axes])] if at in cut else x for at, x in enumerate(arguments)]
