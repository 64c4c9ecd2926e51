// A matrix product, with its two inner loops in either order.
#include <stdint.h>

extern "C" void matmul(void *const *buffers, const int64_t *dims) {
  const float *a = static_cast<const float *>(buffers[0]);
  const float *b = static_cast<const float *>(buffers[1]);
  float *out = static_cast<float *>(buffers[2]);
  const int64_t M = dims[0], K = dims[1], N = dims[2];
  for (int64_t m = 0; m < M; ++m, a += K, out += N) {
    for (int64_t n = 0; n < N; ++n) out[n] = 0;
    if (ALONG_ROWS) {
      for (int64_t k = 0; k < K; ++k)
        for (int64_t n = 0; n < N; ++n) out[n] += a[k] * b[k * N + n];
    } else {
      for (int64_t n = 0; n < N; ++n)
        for (int64_t k = 0; k < K; ++k) out[n] += a[k] * b[k * N + n];
    }
  }
}
