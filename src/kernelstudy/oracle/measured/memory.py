"""How much memory it takes to measure a bound from a torch function."""

from collections.abc import Sequence

# Bytes for each float32 element. For a 16-bit element, each copy in its own dtype is 2 bytes less.
_INPUT_BYTES = 12  # a randomly perturbed copy, in float64 (8) and in its own dtype (4)
_OUTPUT_BYTES = 14  # its float64 value (8), and three 2-byte distances (spread.py)
_LARGEST_BYTES = 12  # the result of one operation, in float64 and in its own type


def measuring_bytes(input_sizes: Sequence[int], output_sizes: Sequence[int]) -> int:
    """The peak memory for a function of one large operation, not counting its arguments.

    Sizes count elements. Add 12 bytes per element for each further live intermediate, and 8 for the
    operand of a sum. The finished bound and exact values take 12 bytes per output element.
    """
    largest = max((*input_sizes, *output_sizes))
    held = _INPUT_BYTES * sum(input_sizes) + _OUTPUT_BYTES * sum(output_sizes)
    return held + _LARGEST_BYTES * largest
