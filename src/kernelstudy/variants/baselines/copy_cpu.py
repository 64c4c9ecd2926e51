"""Generate the C++ of `baseline: copy` on a CPU."""

from pathlib import Path

from kernelstudy.method.copying import Piece, pieces, target
from kernelstudy.model.problem import Problem

# A smaller copy uses one thread and plain stores: it stays in cache, and would end before other
# threads woke.
_SMALL_BYTES = 256 << 10
_FASTEST = """\
static const Move ways[] = {move<kPlain>, move<kPrefetched>, move<kStreamed>};
  static const Move chosen = fastest(ways, buffers);
  chosen"""
_SOURCE = """\
{ways}
template <int kWay>
static void move(void *const *buffers) {{
  auto at = [=](int index) {{ return static_cast<uint8_t *>(buffers[index]); }};
{pragma}
  for (int64_t share = 0; share < {threads}; ++share) {{
{pieces}  }}
}}

extern "C" void copy(void *const *buffers, const int64_t *) {{
  {call}(buffers);
}}
"""


def cpp_source(problem: Problem, threads: int) -> str:
    parts = pieces(problem)
    is_small = sum(part.stop - part.start for part in parts) < _SMALL_BYTES
    threads = 1 if is_small else threads
    return _SOURCE.format(
        ways=Path(__file__).with_suffix(".h").read_text(),
        pragma=f"#pragma omp parallel for num_threads({threads})" if threads > 1 else "",
        pieces="".join(_share(problem, part, threads) for part in parts),
        threads=threads,
        call="move<kPlain>" if is_small else _FASTEST,
    )


def _share(problem: Problem, piece: Piece, threads: int) -> str:
    size = piece.stop - piece.start
    step = -(-size // (64 * threads)) * 64
    arguments = [f"{size} - a < {step} ? {size} - a : {step}"]
    if piece.result is not None:
        arguments += [f"at({target(problem, piece.result)}) + {piece.start} + a"]
        arguments += ["-1" if piece.inverted else "0"]
    arguments += [f"at({index}) + {first} + a" for index, first in piece.sources]
    call = f"{'read' if piece.result is None else 'write'}<kWay>({', '.join(arguments)})"
    return f"    if (const int64_t a = share * {step}; a < {size}) {call};\n"
