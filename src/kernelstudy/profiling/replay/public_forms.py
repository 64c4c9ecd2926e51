"""Turn a back end's operator, such as flash attention's, into the function that a model calls.

The back end's operator may not support float64, which the reference needs, and may return internal
state too.
"""

import re
from dataclasses import replace

import torch

from kernelstudy.model.problem import Pass
from kernelstudy.profiling.calls import Call, Recording, Value

_ATTENTION = re.compile(r"_scaled_dot_product_\w+_attention(_for_cpu)?(?P<backward>_backward)?")
_BATCH_NORM = re.compile(r"(native|cudnn)_batch_norm")
# These operators' results after the first are only for their backward passes.
_SAVES_STATE = re.compile(
    r"native_(layer|group)_norm|_fused_rms_norm|max_pool\dd_with_indices|nll_loss(2d)?_forward"
    r"|_embedding_bag(_forward_only)?"
)


def in_public_form(recording: Recording) -> tuple[Recording, Pass]:
    """Rewrite the recording with public functions. Also return the pass that a study must time.

    That is "backward" for attention's backward operator, which is replayed through autograd.
    """
    first, is_alone = recording.calls[0], len(recording.calls) == 1
    attention = _ATTENTION.fullmatch(first.short_name)
    if is_alone and attention and attention["backward"]:
        call = _attention(first)
        return replace(recording, calls=(call,), outputs=(call.results[0] or Value(),)), "backward"
    calls = tuple(map(_public, recording.calls))
    if is_alone and (calls[0] is not first or _SAVES_STATE.fullmatch(first.short_name)):
        recording = replace(recording, outputs=recording.outputs[:1])
    return replace(recording, calls=calls), "forward"


def _public(call: Call) -> Call:
    if (attention := _ATTENTION.fullmatch(call.short_name)) and not attention["backward"]:
        return _attention(call)
    return _batch_norm(call) if _BATCH_NORM.fullmatch(call.short_name) else call


def _attention(call: Call) -> Call:
    given = call.arguments
    query, key = given["query"], given["key"]
    arguments = {
        **{"query": query, "key": key, "value": given["value"]},
        "attn_mask": given.get("attn_mask") or given.get("attn_bias"),
        "dropout_p": given.get("dropout_p", 0.0),
        "is_causal": given.get("is_causal", False),
        "scale": given.get("scale"),
        "enable_gqa": query.shape[:-2] != key.shape[:-2],
    }
    return Call(torch.ops.aten.scaled_dot_product_attention.default, arguments, call.results[:1])


def _batch_norm(call: Call) -> Call:
    """Rewrite the call as `batch_norm`. In training, the running statistics are not updated."""
    given = call.arguments
    arguments = {
        **{name: given[name] for name in ("input", "weight", "bias")},
        **{n: None if given["training"] else given[n] for n in ("running_mean", "running_var")},
        "training": given["training"],
        "momentum": 0.1,
        "eps": given.get("eps", given.get("epsilon")),
        "cudnn_enabled": True,
    }
    return Call(torch.ops.aten.batch_norm.default, arguments, call.results[:1])
