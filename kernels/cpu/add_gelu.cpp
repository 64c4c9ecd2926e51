// z = gelu(x + y)
#define KS_ELEMENTWISE
#define KS_MATRICES 3
#include "functions.h"
#include "rows.h"

extern "C" void add_gelu(void *const *buffers, const int64_t *dims) {
  const Matrix<> x = buffers[0], y = buffers[1], z = buffers[2];
  map_elements(dims[0], /*work=*/3, z, [=](auto at) { at.write(z, gelu(at(x) + at(y))); });
}
