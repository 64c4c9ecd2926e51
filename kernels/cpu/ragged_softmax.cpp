// y = exp(x - max) / its sum, along each ragged row
#include "functions.h"
#include "ragged.h"

namespace {

// With kBackward, `out` gets dx = y * (dy - sum(y * dy)), and y is recomputed from x.
template <bool kBackward>
struct Softmax {
  const Element *x, *dy;
  Element *out;

  struct Statistics {
    Vec top, sum, product;  // max(x), the sum of e = exp(x - top), and the sum of e * dy
  };

  KS_INLINE Statistics measure(Run run) const {
    const Maximum largest = run.reduce<Maximum>([&](auto at, Maximum &top) KS_INLINED {
      top[0] = max(top[0], at.or_else(at(x), -kInfinity));
    });
    // A part of a row may be all -inf. A finite maximum keeps x - top from being NaN.
    const Vec top = max(largest.of[0], -__FLT_MAX__);
    const Sums sums = run.reduce<Sums>([&](auto at, Sums &sums) KS_INLINED {
      const Vec e = exp_nonpositive(at.or_else(at(x) - top, -kInfinity));
      if (run.kept) store(run.kept + (at.index - run.begin), e);
      at.prefetch(x, run.ahead()), at.prefetch(out, 64);
      sums[0] = sums[0] + e;
      if constexpr (kBackward) sums[1] = fma(e, at(dy), sums[1]), at.prefetch(dy, run.ahead());
    });
    return {top, sums.of[0], sums.of[1]};
  }

  KS_INLINE Statistics merge(const Statistics &a, const Statistics &b) const {
    const Vec top = max(a.top, b.top);
    const Vec of_a = exp_nonpositive(a.top - top), of_b = exp_nonpositive(b.top - top);
    return {top, a.sum * of_a + b.sum * of_b, a.product * of_a + b.product * of_b};
  }

  KS_INLINE void write(Run run, const Statistics &found, int64_t) const {
    const Vec top = found.top, scale = 1.0f / found.sum, expected = found.product * scale;
    run.each([&](auto at) KS_INLINED {
      const Vec e = run.kept ? load(run.kept + (at.index - run.begin))
                             : exp_nonpositive(at.or_else(at(x) - top, -kInfinity));
      at.write(out, kBackward ? e * scale * (at(dy) - expected) : e * scale);
    });
  }
};

}  // namespace

extern "C" void ragged_softmax(void *const *buffers, const int64_t *dims) {
  run_pass<Softmax<false>>(buffers, dims, 2);
}

#ifdef KS_BACKWARD

extern "C" void ragged_softmax_backward(void *const *buffers, const int64_t *dims) {
  run_pass<Softmax<true>>(buffers, dims, 3);
}

extern "C" void ragged_softmax_both(void *const *buffers, const int64_t *dims) {
  run_pass<Softmax<false>>(buffers, dims, 3);
  run_pass<Softmax<true>>(buffers, dims, 4);
}

#endif
