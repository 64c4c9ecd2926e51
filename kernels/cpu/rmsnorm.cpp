// y = x / sqrt(mean(x^2) + eps) * w
#ifdef KS_BACKWARD
#define KS_MATRICES 3
#else
#define KS_MATRICES 2
#endif
#include "rows.h"

extern "C" void rmsnorm(void *const *buffers, const int64_t *dims) {
  const Matrix<> x = buffers[0], y = buffers[2];
  const Weights w = buffers[1];
  const auto add_square = [=](auto at, Sum &squares) {
    const Vec v = at(x);
    squares[0] = fma(v, v, squares[0]);
  };
  reduce_and_map_rows<Sum>(dims[0], /*work=*/1, y, nullptr, add_square, [=](auto, Sum squares) {
    const Vec scale = 1.0f / sqrt(fma(squares[0], 1.0f / kColumns, float(KS_ARG_EPS)));
    return [=](auto at) { at.write(y, at(x) * at.of(scale) * at(w)); };
  });
}

#ifdef KS_BACKWARD

extern "C" int64_t rmsnorm_backward_scratch_bytes(const int64_t *) { return kKeptBytes; }
extern "C" int64_t rmsnorm_both_scratch_bytes(const int64_t *) { return kKeptBytes; }

// With r the row's scale and g = dy * w: dx = r * (g - x * r^2 * mean(g * x)), and dw is the sum of
// dy * x * r over all rows. The scale is recomputed, in the pass that the mean needs anyway.
extern "C" void rmsnorm_backward(void *const *buffers, const int64_t *dims) {
  const Matrix<> x = buffers[0], dy = buffers[2], dx = buffers[3];
  const Weights w = buffers[1];
  const auto add_products = [=](auto at, Sums &sums) KS_INLINED {
    const Vec v = at(x);
    sums[0] = fma(v, v, sums[0]);
    sums[1] = fma(v, at(dy) * at(w), sums[1]);
  };
  clear_column_sums(buffers[5]);
  reduce_and_map_rows<Sums>(
      dims[0], /*work=*/3, dx, buffers[5], add_products, [=](auto tile, Sums sums) {
        const Vec scale = 1.0f / sqrt(fma(sums[0], 1.0f / kColumns, float(KS_ARG_EPS)));
        const Vec slope = sums[1] * scale * (1.0f / kColumns) * scale;
        tile.template reduce<Sum>(
            [=](auto at, Sum &) KS_INLINED { at.add_to_column(at(x) * at.of(scale) * at(dy)); });
        return [=](auto at) KS_INLINED {
          at.write(dx, fma(-at(x), at.of(slope), at(dy) * at(w)) * at.of(scale));
        };
      });
  write_column_sums((Element *)buffers[4], buffers[5]);
}

extern "C" void rmsnorm_both(void *const *buffers, const int64_t *dims) {
  void *const forward[] = {buffers[0], buffers[1], buffers[3]};
  void *const backward[] = {buffers[0], buffers[1], buffers[2], buffers[4], buffers[5], buffers[6]};
  rmsnorm(forward, dims);
  rmsnorm_backward(backward, dims);
}

#endif
