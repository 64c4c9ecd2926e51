"""Let the CPU confirm a reference's float64 on a GPU, which has been known to be wrong."""

from collections.abc import Callable, Iterator, Sequence

from kernelstudy.model.arrays import is_near, size_of
from kernelstudy.model.dtypes import Array, dtype_of, is_float, on_the_host

_FEW_ELEMENTS = 1 << 18  # that are left of an argument which is cut
_SAME = 1e-6  # of a result's norm, which is far above the rounding of float64


def is_confirmed(
    exact: Callable[[Sequence[Array]], Sequence[Array]], arguments: Sequence[Array], may_cut: bool
) -> bool | None:
    """Whether `exact` gives the same floats on the host. None if it cannot run there at all.

    With `may_cut`, it gets the smallest leading part of the arguments that it takes. The host goes
    first, since an index out of range raises there, and ends a GPU's context.
    """
    for part in (*(_leading_parts(arguments) if may_cut else ()), arguments):
        try:
            here = exact(list(map(on_the_host, part)))
        except Exception:
            continue
        pairs = zip(here, map(on_the_host, exact(part)), strict=True)
        # Integers are left out, since the two may settle a tie differently.
        return all(is_near(own, other, _SAME) for own, other in pairs if is_float(dtype_of(own)))
    return None


def _leading_parts(arguments: Sequence[Array]) -> Iterator[list[Array]]:
    """The largest argument is cut along ever fewer axes: with others of its lengths, and alone."""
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
