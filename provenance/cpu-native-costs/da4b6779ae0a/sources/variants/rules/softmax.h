// y = exp(x - max) / its sum, over each row or, if kCausal, over its columns 0 to r mod N.
#pragma once

#include "functions.h"
#include "rows.h"

namespace {

template <bool kCausal>
KS_INLINE void softmax_rows(void *const *buffers, int64_t rows) {
  const Matrix<> x = buffers[0], y = buffers[1];
  const auto largest = [=](auto at, Maximum &top) { top[0] = max(top[0], at(x)); };
  const auto normalize = [=](auto tile, Maximum top) {
    Sum sum = tile.template reduce<Sum>([=](auto at, Sum &sum) {
      const Vec e = exp_nonpositive(at(x) - at.of(top.of[0]));
      at.keep(e);
      at.prefetch(x, 1), at.prefetch(y, 0);
      sum[0] = sum[0] + e;
    });
    const Vec scale = 1.0f / sum[0];
    return [=](auto at) { at.write(y, at.visible(at.kept() * at.of(scale))); };
  };
  reduce_and_map_rows<Maximum, kCausal>(rows, /*work=*/3, y, buffers[2], largest, normalize);
}

}  // namespace
