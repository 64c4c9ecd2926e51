"""Print the drawn shapes of the studies triton-all-shapes*.yaml, which no kernel was tuned on."""

import random

SEED, COUNT = 17, 40
MOST_ELEMENTS = 1 << 28  # as at 1024x262144; a larger draw is dropped, and drawn again
OPERATORS = ("rmsnorm", "layernorm", "softmax")


def drawn() -> dict[str, list[str]]:
    """Rows from 1 to 2^20 and widths from 16 to 2^18, on log scales. Operators take turns."""
    uniform, shapes = random.Random(SEED).uniform, []
    while len(shapes) < COUNT:
        rows, width = round(2 ** uniform(0, 20)), round(2 ** uniform(4, 18))
        if rows * width <= MOST_ELEMENTS:
            shapes.append(f"{rows}x{width}")
    return {op: shapes[turn :: len(OPERATORS)] for turn, op in enumerate(OPERATORS)}


if __name__ == "__main__":
    for op, shapes in drawn().items():
        print(f"{op}: {', '.join(shapes)}")
