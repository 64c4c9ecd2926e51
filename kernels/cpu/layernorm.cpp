// y = (x - mean) / sqrt(var + eps) * w + b
#define KS_MATRICES 2
#define KS_TWO_WEIGHTS
#include "rows.h"

namespace {

// Rows this short are always summed a second time, about their mean. Their mean so often exceeds
// their standard deviation that testing for it does not pay.
constexpr bool kShort = kColumns <= 8;

KS_INLINE void add_moments(Vec v, Sums &sums) {
  sums[0] = sums[0] + v;
  sums[1] = fma(v, v, sums[1]);
}

KS_INLINE Vec mean_of(Sums sums) { return sums[0] * (1.0f / kColumns); }
KS_INLINE Vec variance_of(Sums sums) {
  return fma(-mean_of(sums), mean_of(sums), sums[1] * (1.0f / kColumns));
}

}  // namespace

extern "C" void layernorm(void *const *buffers, const int64_t *dims) {
  const Matrix<> x = buffers[0], y = buffers[3];
  const Weights w = buffers[1], b = buffers[2];
  const auto about_zero = [=](auto at, Sums &sums) { add_moments(at(x), sums); };
  reduce_and_map_rows<Sums>(dims[0], /*work=*/1, y, nullptr, about_zero, [=](auto tile, Sums sums) {
    // mean(x^2) - mean^2 loses at most one bit while |mean| is below the standard deviation. If a
    // row fails that test, the tile is summed again, with that row centred on its mean. Rows that
    // pass get a centre of 0, which gives them the same sums again.
    const Vec rough = mean_of(sums), spread = variance_of(sums);
    const Vec finite_spread = if_less(spread, kInfinity, spread, 0.0f);
    const Vec centre = kShort ? rough : if_less(rough * rough, finite_spread, 0.0f, rough);
    if (kShort || any_nonzero(centre)) {
      sums = tile.template reduce<Sums>(
          [=](auto at, Sums &sums) { add_moments(at(x) - at.of(centre), sums); });
    }
    const Vec scale = 1.0f / sqrt(max(0.0f, variance_of(sums)) + float(KS_ARG_EPS));
    const Vec mean = centre + mean_of(sums);
    return [=](auto at) { at.write(y, fma((at(x) - at.of(mean)) * at.of(scale), at(w), at(b))); };
  });
}
