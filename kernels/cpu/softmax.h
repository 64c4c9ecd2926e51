// y = exp(x - max) / its sum, over each row or, if kCausal, over its columns 0 to r mod N.
#pragma once

#include "functions.h"
#include "rows.h"

namespace {

KS_INLINE auto largest_of(Matrix<> x) {
  return [=](auto at, Maximum &top) { top[0] = max(top[0], at(x)); };
}

// The exponentials are kept in scratch, where edit(tile, top, sum, scale) may change them. Then
// scaled(kept, scale) turns each into its output.
template <bool kCausal, class Edit, class Scaled>
KS_INLINE void softmax_rows(int64_t rows, Matrix<> x, Matrix<> y, void *scratch, Edit edit,
                            Scaled scaled) {
  const auto normalize = [=](auto tile, Maximum top) {
    Sum sum = tile.template reduce<Sum>([=](auto at, Sum &sum) {
      const Vec e = exp_nonpositive(at(x) - at.of(top.of[0]));
      at.keep(e);
      at.prefetch(x, 1);
      if constexpr (!kStream) at.prefetch(y, 0);
      sum[0] = sum[0] + e;
    });
    const Vec scale = 1.0f / sum[0];
    edit(tile, top[0], sum[0], scale);
    return [=](auto at) { at.write(y, at.visible(scaled(at.kept(), at.of(scale)))); };
  };
  reduce_and_map_rows<Maximum, kCausal>(rows, /*work=*/3, y, scratch, largest_of(x), normalize);
}

template <bool kCausal>
KS_INLINE void softmax_rows(void *const *buffers, int64_t rows) {
  softmax_rows<kCausal>(
      rows, buffers[0], buffers[1], buffers[2], [](auto...) {},
      [](Vec kept, Vec scale) { return kept * scale; });
}

}  // namespace
