"""How much memory it takes to measure a bound from a torch function."""

from collections.abc import Sequence

# Bytes for each float32 element. A 16-bit element takes 2 bytes less wherever its own dtype counts.
_INPUT_BYTES = 12  # a randomly perturbed copy, in float64 (8) and in its own dtype (4)
_OUTPUT_BYTES = 14  # its float64 value (8), and three 2-byte distances (spread.py)
_LARGEST_BYTES = 12  # the result of one operation, in float64 and in its own type


def measuring_bytes(input_sizes: Sequence[int], output_sizes: Sequence[int]) -> int:
    """The peak memory for a function of one large operation, not counting its arguments.

    Sizes count elements. Each further live intermediate takes 12 more bytes an element, and the
    operand of a sum 8. The finished bound and exact values take 12 bytes an output element.
    """
    largest = max((*input_sizes, *output_sizes))
    held = _INPUT_BYTES * sum(input_sizes) + _OUTPUT_BYTES * sum(output_sizes)
    return held + _LARGEST_BYTES * largest
