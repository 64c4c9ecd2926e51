// y = exp(x - max) / its sum, along each row
#define KS_MATRICES 2
#include "softmax.h"

extern "C" int64_t softmax_scratch_bytes(const int64_t *) { return kKeptBytes; }

extern "C" void softmax(void *const *buffers, const int64_t *dims) {
  softmax_rows</*kCausal=*/false>(buffers, dims[0]);
}
