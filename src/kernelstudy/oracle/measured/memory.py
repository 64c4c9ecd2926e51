"""How much memory it takes to measure a bound from a torch function."""

from collections.abc import Sequence

# Bytes for each float32 element. With 16-bit elements, an input and a result take 2 less.
_INPUT_BYTES = 12  # its nudged value in float64, and in its own type
_OUTPUT_BYTES = 14  # its exact value, and three packed distances
_LARGEST_BYTES = 12  # the result of one operation, in float64 and in its own type


def measuring_bytes(input_sizes: Sequence[int], output_sizes: Sequence[int]) -> int:
    """The peak memory for a function of one large operation, not counting its arguments.

    Sizes count elements. Each further live intermediate takes 12 more bytes an element, and the
    operand of a sum 8. The finished bound and exact values take 12 bytes an output element.
    """
    largest = max((*input_sizes, *output_sizes))
    held = _INPUT_BYTES * sum(input_sizes) + _OUTPUT_BYTES * sum(output_sizes)
    return held + _LARGEST_BYTES * largest
