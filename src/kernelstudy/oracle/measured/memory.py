"""How much memory it takes to measure a bound from a torch function."""

from collections.abc import Sequence

# For each element of float32. In 16 bits, the first and the last are 2 less.
_INPUT_BYTES = 12  # its nudged value in float64, and in its own type
_OUTPUT_BYTES = 14  # its exact value, and three packed distances
_LARGEST_BYTES = 12  # the result of one operation, in float64 and in its own type


def measuring_bytes(input_sizes: Sequence[int], output_sizes: Sequence[int]) -> int:
    """At the peak, beside the arguments themselves, for a function of one large operation.

    Sizes count elements. Each further intermediate that is alive takes 12 bytes an element more,
    and the operand of a sum 8. What is returned holds 12 bytes for each element of an output.
    """
    largest = max((*input_sizes, *output_sizes))
    held = _INPUT_BYTES * sum(input_sizes) + _OUTPUT_BYTES * sum(output_sizes)
    return held + _LARGEST_BYTES * largest
