// RMSNorm that computes EXTRA_PERCENT of its rows a second time. Each row waits on one chain of
// additions, so time follows the number of rows. Only a constant differs between the builds.
#include <stdint.h>

static volatile const int64_t extra_percent = EXTRA_PERCENT;

extern "C" void rmsnorm(void *const *buffers, const int64_t *dims) {
  const float *w = static_cast<const float *>(buffers[1]);
  const int64_t m = dims[0], n = dims[1], steps = m + m * extra_percent / 100;
  for (int64_t step = 0; step < steps; ++step) {
    const int64_t offset = (step < m ? step : step - m) * n;
    const float *x = static_cast<const float *>(buffers[0]) + offset;
    float *out = static_cast<float *>(buffers[2]) + offset;
    float sum = 0;
    for (int64_t i = 0; i < n; ++i) sum += x[i] * x[i];
    // <math.h> would take most of the time of this study's 306 builds.
    const float scale = 1 / __builtin_sqrtf(sum / n + 1e-5f);
    for (int64_t i = 0; i < n; ++i) out[i] = x[i] * scale * w[i];
  }
}
