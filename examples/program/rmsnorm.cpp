// RMSNorm as an outside program. SPLIT_SUM=1 switches on an optimization: eight partial sums.
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <vector>

static void transfer(const char *name, std::vector<float> &values, bool write) {
  FILE *file = fopen(name, write ? "wb" : "rb");
  if (!file) exit(1);
  const size_t done = write ? fwrite(values.data(), sizeof(float), values.size(), file)
                            : fread(values.data(), sizeof(float), values.size(), file);
  if (fclose(file) || done != values.size()) exit(1);
}

template <int kSums>
static void rmsnorm(const float *x, const float *w, float *out, long rows, long width) {
  for (long row = 0; row < rows; ++row, x += width, out += width) {
    float sums[kSums] = {}, sum = 0;
    long i = 0;
    for (; i + kSums <= width; i += kSums)
      for (int k = 0; k < kSums; ++k) sums[k] += x[i + k] * x[i + k];
    for (; i < width; ++i) sum += x[i] * x[i];
    for (float part : sums) sum += part;
    const float scale = 1 / std::sqrt(sum / width + 1e-5f);
    for (i = 0; i < width; ++i) out[i] = x[i] * scale * w[i];
  }
}

int main() {
  long rows, width, calls;
  const char *dims = getenv("KS_DIMS"), *split = getenv("SPLIT_SUM");
  if (!dims || sscanf(dims, "%ld %ld", &rows, &width) != 2) return 2;
  // Volatile, so that the compiler cannot merge repeated calls.
  auto *volatile kernel = split && atoi(split) ? rmsnorm<8> : rmsnorm<1>;
  std::vector<float> x(rows * width), w(width), out(rows * width);
  while (scanf(" run %ld", &calls) == 1) {
    transfer("input0.bin", x, false);
    transfer("input1.bin", w, false);
    const auto start = std::chrono::steady_clock::now();
    for (long call = 0; call < calls; ++call) kernel(x.data(), w.data(), out.data(), rows, width);
    const std::chrono::nanoseconds spent = std::chrono::steady_clock::now() - start;
    transfer("output0.bin", out, true);
    printf("ns %lld\n", static_cast<long long>(spent.count()));
    fflush(stdout);
  }
}
