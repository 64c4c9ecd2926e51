// With halves a, b of a row of x: y = (a * cos - b * sin, a * sin + b * cos)
#define KS_ROW_PARTS 2
#define KS_MATRICES 3
#define KS_STAGES_ROWS
#include "rows.h"

static_assert(KS_DIM1 % 2 == 0, "rope needs an even width");

extern "C" void rope(void *const *buffers, const int64_t *dims) {
  const Matrix<> x_left = buffers[0], x_right(buffers[0], kColumns);
  const Matrix<> y = buffers[3];
  const Matrix<kColumns> cosines = buffers[1], sines = buffers[2];
  map_rows(dims[0], /*work=*/1, y, [=](auto at) KS_INLINED {
    const Vec a = in_register(at(x_left)), b = in_register(at(x_right));
    const Vec cos = in_register(at(cosines)), sin = in_register(at(sines));
    at.write(y, fma(a, cos, -(b * sin)), fma(a, sin, b * cos));
  });
}
