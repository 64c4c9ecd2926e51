// residual += x; y = residual / sqrt(mean(residual^2) + eps) * w
#define KS_MATRICES 3
#include "rows.h"

extern "C" void add_rmsnorm(void *const *buffers, const int64_t *dims) {
  const Matrix<> x = buffers[0], residual = buffers[1], y = buffers[3];
  const Weights w = buffers[2];
  const auto add = [=](auto at, Sum &squares) KS_INLINED {
    const Vec before = at.before_update(residual), v = at.once(before + at(x), before);
    at.update(residual, v);
    squares[0] = fma(v, v, squares[0]);
  };
  reduce_and_map_rows<Sum>(dims[0], /*work=*/2, y, nullptr, add, [=](auto, Sum squares) {
    const Vec scale = 1.0f / sqrt(fma(squares[0], 1.0f / kColumns, float(KS_ARG_EPS)));
    return [=](auto at) { at.write(y, at(residual) * at.of(scale) * at(w)); };
  });
}
