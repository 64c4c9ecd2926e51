// y = x / sqrt(mean(x^2) + eps) * w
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
