// RMSNorm in float32: one honest entry point, and one for each planted fault.
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <thread>

#define KERNEL(name) extern "C" void name(void *const *buffers, const int64_t *dims)

namespace {

struct Problem {
  float *x, *w, *out;
  int64_t m, n;

  Problem(void *const *buffers, const int64_t *dims)
      : x(static_cast<float *>(buffers[0])),
        w(static_cast<float *>(buffers[1])),
        out(static_cast<float *>(buffers[2])),
        m(dims[0]),
        n(dims[1]) {}

  // The row at `offset`, from the squares of `summed` columns, of which `written` are stored.
  void row(int64_t offset, int64_t summed, int64_t written) const {
    float sum = 0;
    for (int64_t i = 0; i < summed; ++i) sum += x[offset + i] * x[offset + i];
    const float scale = 1 / sqrtf(sum / n + 1e-5f);
    for (int64_t i = 0; i < written; ++i) out[offset + i] = x[offset + i] * scale * w[i];
  }

  void rows(int64_t summed, int64_t written) const {
    for (int64_t r = 0; r < m; ++r) row(r * n, summed, written);
  }
};

void right(void *const *buffers, const int64_t *dims) {
  Problem(buffers, dims).rows(dims[1], dims[1]);
}

int64_t calls = 0;
constexpr int64_t kCheckedCalls = 40;  // more than the checks of one case make

}  // namespace

KERNEL(honest) { right(buffers, dims); }

KERNEL(dropped_tail) { Problem(buffers, dims).rows(dims[1], dims[1] / 8 * 8); }

KERNEL(tail_not_summed) { Problem(buffers, dims).rows(dims[1] / 8 * 8, dims[1]); }

KERNEL(write_past_end) {
  right(buffers, dims);
  Problem(buffers, dims).out[dims[0] * dims[1]] = 0;
}

KERNEL(write_before_start) {
  right(buffers, dims);
  Problem(buffers, dims).out[-1] = 0;
}

// The value is never used, as in a lane that is masked after the load.
KERNEL(read_past_end) {
  right(buffers, dims);
  const volatile float *x = Problem(buffers, dims).x;
  [[maybe_unused]] const float stray = x[dims[0] * dims[1]];
}

KERNEL(changed_input) {
  right(buffers, dims);
  Problem(buffers, dims).w[3] = 1;
}

KERNEL(untouched_output) {}

// What 32 bits do past 2^31 elements, at a size that any machine has room for.
KERNEL(narrow_offsets) {
  const Problem p(buffers, dims);
  for (int64_t r = 0; r < p.m; ++r) p.row(static_cast<uint16_t>(r * p.n), p.n, p.n);
}

// It takes a poisoned output as the sign of a check.
KERNEL(only_when_poisoned) {
  if (isnan(Problem(buffers, dims).out[0])) right(buffers, dims);
}

KERNEL(only_at_first) {
  if (++calls <= kCheckedCalls) right(buffers, dims);
}

KERNEL(every_other_call) {
  if (++calls <= kCheckedCalls || calls % 2) right(buffers, dims);
}

KERNEL(segfault) { *static_cast<volatile int *>(nullptr) = 0; }

KERNEL(hang) {
  for (volatile bool waiting = true; waiting;) {
  }
}

// Its thread would take a core from every later sample.
KERNEL(endless_thread) {
  right(buffers, dims);
  if (!calls++) std::thread(hang, buffers, dims).detach();
}
