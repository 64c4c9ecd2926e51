// The float32 loss of each row.
#include "cross_entropy.h"

extern "C" void cross_entropy(void *const *buffers, const int64_t *dims) {
  const Losses losses = buffers;
  const Matrix<> x = losses.x;
  each_tile(dims[0], /*work=*/2, [=](auto tile) {
    const Vec top = tile.template reduce<Maximum>(largest_of(x))[0];
    Sum sum = tile.template reduce<Sum>([=](auto at, Sum &sum) {
      at.prefetch(x, 1);
      sum[0] = sum[0] + exp_nonpositive(at(x) - at.of(top));
    });
    losses.write(tile, top, sum[0]);
  });
}
