// Row r of y is the softmax of columns 0 to r mod N of x; the rest is exactly 0.
#define KS_MATRICES 2
#define KS_STAGES_ROWS
#include "softmax.h"

extern "C" int64_t masked_softmax_scratch_bytes(const int64_t *) { return kKeptBytes; }

extern "C" void masked_softmax(void *const *buffers, const int64_t *dims) {
  softmax_rows</*kCausal=*/true>(buffers, dims[0]);
}
