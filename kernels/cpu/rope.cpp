// With halves a, b of a row of x: y = (a * cos - b * sin, a * sin + b * cos)
#define KS_ROW_PARTS 2
#define KS_MATRICES 3
#define KS_STAGES_ROWS
#include "rows.h"

static_assert(KS_DIM1 % 2 == 0, "rope needs an even width");

extern "C" void rope(void *const *buffers, const int64_t *dims) {
  const Matrix<> a = buffers[0], b(buffers[0], kColumns);
  const Matrix<kColumns> cosines = buffers[1], sines = buffers[2];
  map_halves(
      dims[0], /*work=*/1, buffers[3],
      [=](auto at) KS_INLINED { return fma(at(a), at(cosines), -(at(b) * at(sines))); },
      [=](auto at) KS_INLINED { return fma(at(a), at(sines), at(b) * at(cosines)); });
}
