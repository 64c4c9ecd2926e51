#include <math.h>
#include <stdint.h>

extern "C" void add_layernorm(void *const *buffers, const int64_t *dims) {
  const float *x = (const float *)buffers[0], *w = (const float *)buffers[2];
  float *residual = (float *)buffers[1], *y = (float *)buffers[3];
  const int64_t n = dims[1];
  for (int64_t row = 0; row < dims[0]; ++row, x += n, residual += n, y += n) {
    float sum = 0, squares = 0;
    for (int64_t i = 0; i < n; ++i) sum += residual[i] += x[i];
    const float mean = sum / n;
    for (int64_t i = 0; i < n; ++i) squares += (residual[i] - mean) * (residual[i] - mean);
    const float scale = 1 / sqrtf(squares / n + 1e-5f);
    for (int64_t i = 0; i < n; ++i) y[i] = (residual[i] - mean) * scale * w[i];
  }
}
