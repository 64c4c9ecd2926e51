"""Where each of torch's ATen operations rounds, and how long its sums are, by its name."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

# These move, choose or cast values, or give whole numbers. Any other operation is taken to round.
EXACT = frozenset(
    """
    _to_copy _unsafe_index _unsafe_view abs adaptive_max_pool2d adaptive_max_pool3d amax amin
    aminmax cat ceil clamp clamp_max clamp_min clone constant_pad_nd copy cummax cummin diag_embed
    embedding empty empty_like empty_strided fill flip floor fmax fmin full full_like gather
    hardtanh index index_copy index_fill index_select kthvalue masked_fill masked_scatter
    masked_select max max_pool2d_with_indices max_pool3d_with_indices maximum median min minimum
    nan_to_num neg new_empty new_empty_strided new_full new_ones new_zeros ones ones_like
    reflection_pad1d reflection_pad2d relu repeat replication_pad1d replication_pad2d roll round
    scalar_tensor scatter select_backward select_scatter sgn sign slice_backward slice_scatter sort
    stack threshold threshold_backward topk tril triu trunc where zero zeros zeros_like
    """.split()  # noqa: SIM905
)
STEPS = frozenset({"ceil", "floor", "round", "trunc"})
# Kernels compute these through a number near 1, as in exp(x) - 1, so their error does not shrink
# with the result.
THROUGH_ONE = frozenset(
    {"celu", "elu", "erf", "expm1", "log1p", "log_sigmoid_forward", "sinh", "softplus", "tanh"}
)
# These are x times a THROUGH_ONE function, so their error is |x| times that function's.
GATED_THROUGH_ONE = frozenset({"gelu", "mish"})
# The gradients of x * s(x), where s is a sigmoid or a tanh. Kernels compute its slope from 1 - s.
GATE_GRADIENTS = frozenset({"gelu_backward", "mish_backward", "silu_backward"})
# A backward pass may compute the results of these again, as flash attention does.
SOFTMAXES = frozenset({"_softmax", "_safe_softmax"})
# These add up the elements of their first argument as they are.
PLAIN_SUMS = frozenset(
    """
    _adaptive_avg_pool2d _adaptive_avg_pool3d avg_pool2d avg_pool3d cumsum mean nansum sum
    """.split()  # noqa: SIM905
)
# These add each element of one argument to the place that an index or a window gives it. Some
# places may get far more terms than the average, so `counts` counts them.
_SCATTERED = {
    **dict.fromkeys(("index_add", "index_reduce", "put"), "source"),
    **dict.fromkeys(("scatter_add", "scatter_reduce"), "src"),
    **dict.fromkeys(("index_put", "_index_put_impl", "_unsafe_index_put"), "values"),
    **dict.fromkeys(
        """
        adaptive_max_pool2d_backward adaptive_max_pool3d_backward embedding_dense_backward
        max_pool2d_with_indices_backward max_pool3d_with_indices_backward
        replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward
        """.split(),  # noqa: SIM905
        "grad_output",
    ),
    "_embedding_bag_backward": "grad",
    "bincount": "weights",
    "col2im": "self",
    "histogram": "weight",
    "segment_reduce": "data",
    "unfold_backward": "grad_in",
}
# With these arguments, such an operation neither scales its terms nor divides their sum.
_UNSCALED = {
    "alpha": 1,
    "density": False,
    "initial": None,
    "per_sample_weights": None,
    "scale_grad_by_freq": False,
}
_MEAN_OF_BAG, _SUM_OF_BAG = 1, 0
# These pick elements of their first argument, which may be a far larger table.
LOOKUPS = frozenset({"embedding", "gather", "index", "index_select"})
# These compute a dtype, so they must see the dtypes that the code asked for, and not float64.
OF_DTYPES = frozenset({"promote_types", "result_type"})
# Batch normalization changes these, though its schema does not say so.
WRITTEN_UNDECLARED = frozenset({"running_mean", "running_var"})
# Flags that torch accepts only with 16-bit operands, so the float64 run sets them to False.
NARROW_ONLY = ("half_to_float",)

# Products and distances, each with the argument along whose last axis it sums.
_SUMMED_ARGUMENT = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "vdot", "_scaled_mm"), "self"),
    **dict.fromkeys(("addmm", "_addmm_activation"), "mat1"),
    **dict.fromkeys(("_cdist_forward", "_euclidean_dist"), "x1"),
    "_cdist_backward": "cdist",
    "_pdist_forward": "self",
    "addmv": "mat",
    "baddbmm": "batch1",
}
_RIGHT_MATRIX = {**dict.fromkeys(("mm", "bmm", "addmm"), "mat2"), "baddbmm": "batch2"}


def _scaled_mm(given: Mapping[str, Any]) -> Any:
    """torch._scaled_mm, with one scale for each matrix, or for each row and column."""
    product = (given["self"] * given["scale_a"]) @ (given["mat2"] * given["scale_b"])
    return product if given.get("bias") is None else product + given["bias"]


# Replacements for operations that torch lacks in float64. Each takes the arguments by name.
WRITTEN_OUT: Mapping[str, Callable[[dict[str, Any]], Any]] = {"_scaled_mm": _scaled_mm}


def terms(name: str, given: Mapping[str, Any], result_sizes: Sequence[int]) -> float:
    """The length of the longest sum in an operation, from its arguments by name.

    By default, it is the largest argument's size over the smallest result's. That is too few where
    several sums share an element, as overlapping windows do, so such operations are named here.
    """
    if name in _SUMMED_ARGUMENT:
        return float(given[_SUMMED_ARGUMENT[name]].shape[-1])
    if name == "addbmm":
        return float(len(given["batch1"]) * given["batch1"].shape[-1])
    if name == "_trilinear":
        return _trilinear_terms(given)
    if name.startswith("avg_pool"):
        return _pooling_terms(name, given)
    if "adaptive_avg_pool" in name:
        return _adaptive_terms(name, given)
    if name in ("_embedding_bag", "_embedding_bag_forward_only"):
        edges = [*given["offsets"].tolist(), len(given["indices"])]
        return float(max([1, *(end - start for start, end in itertools.pairwise(edges))]))
    if name.startswith("convolution"):
        weight = given["weight"]
        taps = weight.numel() / min(weight.shape[:2] if "backward" in name else weight.shape[:1])
        if given["transposed"]:
            taps = max(taps, weight.numel() / weight.shape[1])
        uses = given["grad_output"].numel() / weight.shape[0] if "backward" in name else 1
        return float(max(taps, uses))
    if is_fused_attention(name, given):
        return float(max(given["key"].shape[-2:]))
    if name.startswith("nll_loss"):
        return float(given["target"].numel() if given["reduction"] else 1)
    tensors = [value for value in given.values() if hasattr(value, "numel")]
    largest = max((tensor.numel() for tensor in tensors), default=1)
    count = largest / min((size for size in result_sizes if size), default=largest or 1)
    if ("softmax" in name or "cum" in name) and tensors[0].ndim:
        count = tensors[0].shape[given["dim"]]
    if "upsample" in name:
        count = _interpolation_terms(name, len(given["output_size"]), count)
    return float(max(count, math.prod(given.get("normalized_shape", ())), 1))


def factors(name: str, given: Mapping[str, Any]) -> list[tuple[Any, int]]:
    """The tensors whose elementwise products are a sum's terms, each with the axis of the sum.

    For attention, the keys stand in for the probabilities. Any other kind of sum gives [].
    """
    if is_fused_attention(name, given):
        return [(given["key"], -2), (given["value"], -2)]
    if name in _RIGHT_MATRIX:
        return [(given[_SUMMED_ARGUMENT[name]], -1), (given[_RIGHT_MATRIX[name]], -2)]
    if name in PLAIN_SUMS and given.get("dim") not in (None, []) and given["self"].ndim:
        axes = given["dim"] if isinstance(given["dim"], Sequence) else [given["dim"]]
        return [(given["self"], max(axes, key=given["self"].size))]
    return []


def scattered(name: str, given: Mapping[str, Any]) -> str | None:
    """The argument that holds the terms, if the operation is a scattered sum or mean."""
    argument = _SCATTERED.get(name)
    adds = given.get("reduce", "sum") in ("sum", "add", "mean")
    return argument if adds and argument and hasattr(given.get(argument), "numel") else None


def counts(name: str, given: Mapping[str, Any], run: Callable[[dict[str, Any]], Any]) -> Any:
    """How many terms a scattered sum adds at each place: its result when every term is 1."""
    argument = _SCATTERED[name]
    found: dict[str, Any] = {key: _UNSCALED.get(key, value) for key, value in given.items()}
    found[argument] = given[argument].new_ones(given[argument].shape)
    if "self" in given and argument in ("source", "src", "values"):  # they are added to `self`
        found["self"] = given["self"].new_zeros(given["self"].shape)
    if name == "index_reduce":  # it has no "sum"
        return found["self"].index_add(found["dim"], found["index"], found["source"])
    if given.get("reduce") == "mean":
        found["reduce"] = "sum"
    if given.get("mode") == _MEAN_OF_BAG:
        found["mode"] = _SUM_OF_BAG
    return run(found)


def _pooling_terms(name: str, given: Mapping[str, Any]) -> float:
    """The size of a window. For the gradient, the number of windows that hold one element."""
    window = given["kernel_size"]
    if len(window) == 1:  # one size stands for all axes
        window = list(window) * (3 if "3d" in name else 2)
    if "backward" in name:
        return float(_covering(window, given["stride"] or window))
    return float(math.prod(window))


def _adaptive_terms(name: str, given: Mapping[str, Any]) -> float:
    """`_pooling_terms` for adaptive pooling, whose windows are rounded outwards and may overlap."""

    def longest(read: int, written: int) -> int:
        lengths = (
            math.ceil((i + 1) * read / written) - i * read // written for i in range(written)
        )
        return max(lengths, default=1)

    axes = slice(-3 if "3d" in name else -2, None)
    if "backward" in name:
        shapes = given["grad_output"].shape[axes], given["self"].shape[axes]
    else:
        shapes = given["self"].shape[axes], given["output_size"]
    return float(math.prod(map(longest, *shapes)))


def _interpolation_terms(name: str, axes: int, ratio: float) -> float:
    """How many inputs one result reads. Antialiasing and gradients read `ratio` times as many."""
    taps = (4 if "cubic" in name else 2 if "linear" in name else 1) ** axes
    is_spread = "backward" in name or name.endswith("_aa")
    return max(taps, taps * ratio if is_spread else ratio)


def _trilinear_terms(given: Mapping[str, Any]) -> float:
    """The sum's length in `bilinear` or its gradients. `expandN` lists the axes that `iN` lacks."""
    sizes: dict[int, int] = {}
    for n in "123":
        shape, lacking = given[f"i{n}"].shape, given[f"expand{n}"]
        axes = (axis for axis in itertools.count() if axis not in lacking)
        sizes |= zip(axes, shape, strict=False)
    return float(math.prod(sizes[axis] for axis in given["sumdim"]))


def _covering(window: Sequence[int], strides: Sequence[int]) -> int:
    """The most windows that cover one element."""
    return math.prod(-(-size // stride) for size, stride in zip(window, itertools.cycle(strides)))


def overlaps(name: str, given: Mapping[str, Any]) -> int:
    """How many separately rounded products a transposed convolution adds into one element.

    torch computes a matrix product for each tap of the filter, and adds each to the output in the
    output's dtype. The input gradient of a plain convolution works the same way. Any other
    operation gives 1.
    """
    if not name.startswith("convolution") or given["transposed"] == ("backward" in name):
        return 1
    return _covering(given["weight"].shape[2:], given["stride"])


def is_fused_attention(name: str, given: Mapping[str, Any]) -> bool:
    return "attention" in name and "key" in given


def along_output(name: str, given: Mapping[str, Any], statistic: Any, output: Any) -> Any:
    """A norm's per-group `statistic` times its weight, shaped to broadcast against `output`."""
    weight = 1 if given.get("weight") is None else given["weight"]
    if "layer_norm" in name:
        return statistic * weight
    if "group_norm" in name:
        statistic = statistic.repeat_interleave(given["C"] // given["group"], 1)
    return (statistic * weight)[(..., *[None] * (output.ndim - 2))]


def takes_a_mean(name: str, given: Mapping[str, Any]) -> bool:
    """Whether the operation is a norm that returns (output, means, inverse deviations)."""
    if name in ("native_batch_norm", "_native_batch_norm_legit", "cudnn_batch_norm"):
        return bool(given["training"])
    return name in ("native_layer_norm", "native_group_norm")
