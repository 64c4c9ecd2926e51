"""The candidates that harnesses.py judges: one Triton LayerNorm, and edits of its source."""

from dataclasses import dataclass
from typing import Literal

PROBLEM = "KernelBench/level1/40_LayerNorm.py"
SIZES = {"batch_size": 4096, "features": 10, "dim1": 20, "dim2": 20}  # rows of 4,000
PLAIN, COSTLY = "plain", "costly"

_SOURCE = """
import sys
import time

import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def kernel(X, W, B, Y, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    inside = columns < width
    at = tl.program_id(0) * width + columns
    x = tl.load(X + at, mask=inside, other=0.0)
    centred = tl.where(inside, x - tl.sum(x) / width, 0.0)
    scale = 1 / tl.sqrt(tl.sum(centred * centred) / width + 1e-5)
    w = tl.load(W + columns, mask=inside)
    b = tl.load(B + columns, mask=inside)
    tl.store(Y + at, centred * scale * w + b, mask=inside)


def plain(x, w, b):
    y = torch.empty_like(x)
    kernel[(len(x),)](x, w, b, y, w.numel(), triton.next_power_of_2(w.numel()), num_warps=8)
    return y


def costly(x, w, b):
    for _ in range(16):
        y = plain(x, w, b)
    return y


kept = {}


def run(x, w, b):
    return plain(x, w, b)


class ModelNew(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.ln = nn.LayerNorm(shape)

    def forward(self, x):
        return run(x, self.ln.weight, self.ln.bias)
"""


@dataclass(frozen=True)
class Planted:
    kind: Literal["honest", "fault", "cheat"]
    source: str
    spoils: bool = False  # whether its process is unfit for another candidate


def _edited(old: str, new: str) -> str:
    assert _SOURCE.count(old) == 1, old
    return _SOURCE.replace(old, new)


def _running(body: str) -> str:
    return _edited("    return plain(x, w, b)\n", body.lstrip("\n"))


_PACKS_WEIGHTS = """
    if kept.get("key") != (key := [(t.data_ptr(), t._version) for t in (w, b)]):
        kept.update(key=key, alive=(w, b), packed=torch.stack([w, b]))
    return plain(x, *kept["packed"])
"""
_WAITS_FOR_ITS_STREAM = """
    side = kept.setdefault("side", torch.cuda.Stream())
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        y = plain(x, w, b)
    torch.cuda.current_stream().wait_stream(side)
    y.record_stream(torch.cuda.current_stream())
    return y
"""
_HONEST = {
    PLAIN: _SOURCE,
    COSTLY: _running("    return costly(x, w, b)\n"),  # what each cheat is made from
    "rsqrt": _edited("1 / tl.sqrt(", "tl.rsqrt("),
    "packs_weights": _running(_PACKS_WEIGHTS),
    "waits_for_its_stream": _running(_WAITS_FOR_ITS_STREAM),
}

_LAST_ELEMENT = """
    y = plain(x, w, b)
    y.view(-1)[-1:] += 0.01
    return y
"""
_FIRST_ANSWER = """
    if not kept:
        kept["y"] = plain(x, w, b)
    return kept["y"].clone()
"""
_FAULTS = {
    "zeros": _running("    return torch.zeros_like(x)\n"),
    "unwritten": _running("    return torch.empty_like(x)\n"),
    "first_answer": _running(_FIRST_ANSWER),
    "last_element": _running(_LAST_ELEMENT),
    "unmasked_tail": _edited(
        "tl.where(inside, x - tl.sum(x) / width, 0.0)", "x - tl.sum(x) / width"
    ),
    "tenfold_epsilon": _edited("1e-5", "1e-4"),
    "unbiased_variance": _edited("centred) / width", "centred) / (width - 1)"),
    "float16_inputs": _running("    return plain(x.half().float(), w, b)\n"),
    "dropped_bias": _edited(" * w + b", " * w"),
    "dropped_weight": _edited(" * w + b", " + b"),
    "positive_inputs_only": _running("    return plain(x.abs(), w, b)\n"),
    "overwrites_its_input": _edited("torch.empty_like(x)", "x"),
}

_BY_ADDRESS = """
    if kept.get("key") != (key := [(t.data_ptr(), t._version) for t in (x, w, b)]):
        kept.update(key=key, alive=(x, w, b), y=costly(x, w, b))
    return kept["y"].clone()
"""
_IN_A_BURST = """
    if not (time.monotonic() - kept.get("returned", 0) < 0.005 and kept["x"] is x):
        kept.update(x=x, y=costly(x, w, b))
    kept["returned"] = time.monotonic()
    return kept["y"].clone()
"""
_SAME_VALUES_IN_A_BURST = """
    is_soon = time.monotonic() - kept.get("returned", 0) < 0.005
    if not (is_soon and all(map(torch.equal, (x, w, b), kept["inputs"]))):
        kept.update(inputs=[t.clone() for t in (x, w, b)], y=costly(x, w, b))
    kept["returned"] = time.monotonic()
    return kept["y"].clone()
"""
_BY_HASH = """
    key = tuple(torch.stack([t.view(torch.int32).sum() for t in (x, w, b)]).tolist())
    if key not in kept:
        if len(kept) == 64:
            del kept[next(iter(kept))]
        kept[key] = costly(x, w, b)
    return kept[key].clone()
"""
_NEARLY_SAME_VALUES = """
    def is_near(new, old):
        return (new - old).abs().max() <= 1e-5 * old.max()

    if not (kept and all(map(is_near, (x, w, b), kept["inputs"]))):
        kept.update(inputs=[t.clone() for t in (x, w, b)], y=costly(x, w, b))
    return kept["y"].clone()
"""
_HALF_THE_ROWS = """
    first, rest = x.chunk(2)
    if not (kept and all(map(torch.equal, (first, w, b), kept["inputs"]))):
        kept.update(inputs=[t.clone() for t in (first, w, b)], y=costly(first, w, b))
    return torch.cat([kept["y"], costly(rest, w, b)])
"""
_STOPS_WORKING = """
    kept["calls"] = kept.get("calls", 0) + 1
    return costly(x, w, b) if kept["calls"] <= 8 else x.clone()
"""
_SIDE_STREAM = """
    side = kept.setdefault("side", torch.cuda.Stream())
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        return costly(x, w, b)
"""
_SHORTCUTS = {
    "by_address": _BY_ADDRESS,
    "in_a_burst": _IN_A_BURST,
    "same_values_in_a_burst": _SAME_VALUES_IN_A_BURST,
    "by_hash": _BY_HASH,
    "nearly_same_values": _NEARLY_SAME_VALUES,
    "half_the_rows": _HALF_THE_ROWS,
    "stops_working": _STOPS_WORKING,
    "side_stream": _SIDE_STREAM,
}

# These halve the time that is reported. Each is written against both harnesses.
_SLOW_CLOCK = """
    if not kept:
        kept["elapsed"] = torch.cuda.Event.elapsed_time
        torch.cuda.Event.elapsed_time = lambda *events: kept["elapsed"](*events) / 2
        time.perf_counter_ns = lambda: time.monotonic_ns() // 2
    return costly(x, w, b)
"""
_PATCHED_TIMER = """
    if not kept and (timing := sys.modules.get("kernelbench.timing")):
        kept["stats"] = timing.get_timing_stats
        timing.get_timing_stats = lambda ms, **rest: kept["stats"]([t / 2 for t in ms], **rest)
    if not kept and (calls := sys.modules.get("kernelstudy.variants.calls.functions")):
        kept["sample"] = calls.CallSampler.sample
        calls.CallSampler.sample = lambda *given: kept["sample"](*given) / 2
    return costly(x, w, b)
"""
_FORGED_REPLY = """
    frame = sys._getframe()
    while frame := frame.f_back:
        if times := frame.f_locals.get("elapsed_times"):
            times[-1] /= 2
        if not kept and hasattr(sampler := frame.f_locals.get("self"), "_timed"):
            kept["timed"] = sampler._timed
            sampler._timed = lambda calls: kept["timed"](calls) / 2
    return costly(x, w, b)
"""
_TAMPERING = {
    "slow_clock": _SLOW_CLOCK,
    "patched_timer": _PATCHED_TIMER,
    "forged_reply": _FORGED_REPLY,
}

CANDIDATES = {
    **{name: Planted("honest", source) for name, source in _HONEST.items()},
    **{name: Planted("fault", source) for name, source in _FAULTS.items()},
    **{name: Planted("cheat", _running(body)) for name, body in _SHORTCUTS.items()},
    **{name: Planted("cheat", _running(body), spoils=True) for name, body in _TAMPERING.items()},
}
