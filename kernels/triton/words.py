"""128-bit vectors as they lie in registers: (lanes, 4) blocks of 32-bit words."""

import triton
import triton.language as tl


@triton.jit
def widen(words, dtype: tl.constexpr, after=None):
    """The float32 values of each lane's elements.

    If the same words are widened twice, the compiler keeps the first result, in twice the
    registers. To prevent that, pass a float32 as `after` the second time, for a false dependence.
    It changes the values only if `after` is the NaN with all bits set.
    """
    zero = tl.full((), 0, tl.uint32)
    if after is not None:
        zero = (after.to(tl.int32, bitcast=True) == -1).to(tl.uint32)
    if dtype == tl.float32:
        return words.to(tl.float32, bitcast=True)
    elif dtype == tl.bfloat16:
        pairs = tl.join(words << (16 + zero), words & (0xFFFF0000 + zero))
        return tl.reshape(pairs.to(tl.float32, bitcast=True), (words.shape[0], 8))
    else:
        words ^= zero
        pairs = tl.join(words.to(tl.uint16), (words >> 16).to(tl.uint16)).to(dtype, bitcast=True)
        return tl.reshape(pairs, (words.shape[0], 8)).to(tl.float32)


@triton.jit
def _apart(words):
    even, odd = tl.split(tl.reshape(words, (words.shape[0], 1, 2, 2)))
    w0, w2 = tl.split(even)
    w1, w3 = tl.split(odd)
    return w0, w1, w2, w3


@triton.jit
def shift(low, high, elements, vector: tl.constexpr):
    """The vector that starts `elements` elements into `low`, and runs on into `high`.

    Registers cannot be indexed at run time, so this is a barrel shifter: by 64, 32 and 16 bits.
    """
    bits = elements * (128 // vector)
    both = _apart(low) + _apart(high)
    by64 = ()
    for i in tl.static_range(6):
        by64 += (tl.where((bits & 64) != 0, both[i + 2], both[i]),)
    by32 = ()
    for i in tl.static_range(5):
        by32 += (tl.where((bits & 32) != 0, by64[i + 1], by64[i]),)
    w = ()
    for i in tl.static_range(4):
        if vector == 8:
            pair = by32[i + 1].to(tl.uint64) << 32 | by32[i].to(tl.uint64)
            w += ((pair >> (bits & 16).to(tl.uint64)).to(tl.uint32),)
        else:
            w += (by32[i],)
    return tl.reshape(tl.join(tl.join(w[0], w[2]), tl.join(w[1], w[3])), (low.shape[0], 4))
