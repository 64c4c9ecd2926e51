// y = x * sigmoid(x) * u
#define KS_ELEMENTWISE
#define KS_MATRICES 3
#include "functions.h"
#include "rows.h"

extern "C" void swiglu(void *const *buffers, const int64_t *dims) {
  const Matrix<> x = buffers[0], u = buffers[1], y = buffers[2];
  map_elements(dims[0], /*work=*/3, y, [=](auto at) { at.write(y, silu(at(x)) * at(u)); });
}
