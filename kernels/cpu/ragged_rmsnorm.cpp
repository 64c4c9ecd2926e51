// y = x / sqrt(mean(x^2) + eps), along each ragged row
#include "ragged.h"

namespace {

// With kBackward, `out` gets dx = r * (dy - x * r^2 * mean(dy * x)), where r is the row's scale.
template <bool kBackward>
struct RmsNorm {
  const Element *x, *dy;
  Element *out;

  using Statistics = Totals<Add, 1 + kBackward>;  // the sums of x * x and of x * dy

  KS_INLINE Statistics measure(Run run) const {
    return run.reduce<Statistics>([&](auto at, Statistics &sums) KS_INLINED {
      const Vec v = at(x);
      sums[0] = fma(v, v, sums[0]);
      if constexpr (kBackward) sums[1] = fma(v, at(dy), sums[1]);
    });
  }

  KS_INLINE Statistics merge(Statistics a, const Statistics &b) const { return a.merge(b), a; }

  KS_INLINE void write(Run run, const Statistics &sums, int64_t length) const {
    const Vec share = 1.0f / length;
    const Vec scale = 1.0f / sqrt(fma(sums.of[0], share, float(KS_ARG_EPS)));
    const Vec slope = sums.of[kBackward] * scale * share * scale;
    run.each([&](auto at) KS_INLINED {
      at.prefetch(x, run.ahead()), at.prefetch(out, 1024);
      if constexpr (kBackward) at.prefetch(dy, run.ahead());
      at.write(out, (kBackward ? fma(-at(x), slope, at(dy)) : at(x)) * scale);
    });
  }
};

}  // namespace

extern "C" void ragged_rmsnorm(void *const *buffers, const int64_t *dims) {
  run_pass<RmsNorm<false>>(buffers, dims, 2);
}

#ifdef KS_BACKWARD

extern "C" void ragged_rmsnorm_backward(void *const *buffers, const int64_t *dims) {
  run_pass<RmsNorm<true>>(buffers, dims, 3);
}

extern "C" void ragged_rmsnorm_both(void *const *buffers, const int64_t *dims) {
  run_pass<RmsNorm<false>>(buffers, dims, 3);
  run_pass<RmsNorm<true>>(buffers, dims, 4);
}

#endif
