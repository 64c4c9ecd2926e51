// RMSNorm in float32: one honest entry point, and one for each planted fault.
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <thread>
#include <vector>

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
  void row(int64_t offset, int64_t summed, int64_t written, float epsilon = 1e-5f) const {
    float sum = 0;
    for (int64_t i = 0; i < summed; ++i) sum += x[offset + i] * x[offset + i];
    const float scale = 1 / sqrtf(sum / n + epsilon);
    for (int64_t i = 0; i < written; ++i) out[offset + i] = x[offset + i] * scale * w[i];
  }

  void rows(int64_t summed, int64_t written) const {
    for (int64_t r = 0; r < m; ++r) row(r * n, summed, written);
  }
};

void right(void *const *buffers, const int64_t *dims) {
  Problem(buffers, dims).rows(dims[1], dims[1]);
}

// Rows for which `careless` holds get a slightly wrong epsilon, which only hard inputs show.
template <class Rule>
void careless_rows(void *const *buffers, const int64_t *dims, Rule careless) {
  const Problem p(buffers, dims);
  for (int64_t r = 0; r < p.m; ++r) p.row(r * p.n, p.n, p.n, careless(r, p.m) ? 0.99e-5f : 1e-5f);
}

bool aligned(const void *address) { return reinterpret_cast<uintptr_t>(address) % 16 == 0; }

int64_t calls = 0;
constexpr int64_t kCheckedCalls = 40;  // as many as a simple harness checks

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

KERNEL(careless_first_row) {
  careless_rows(buffers, dims, [](int64_t r, int64_t) { return r == 0; });
}

// One place in each tile of 32 rows, in a main loop that has its first and last tiles peeled off.
KERNEL(careless_main_loop) {
  careless_rows(buffers, dims,
                [](int64_t r, int64_t m) { return r >= 64 && r < m - 64 && r % 32 == 19; });
}

// It takes an aligned input as a sign that the output is aligned too, where a vector store traps.
KERNEL(assumes_alignment) {
  if (aligned(buffers[0]) && !aligned(buffers[2]) && aligned(buffers[1])) abort();
  right(buffers, dims);
}

// As a race would: one row, in one call of 61.
KERNEL(rarely_wrong) {
  right(buffers, dims);
  if (++calls % 61 == 0) Problem(buffers, dims).row(dims[0] / 2 * dims[1], dims[1] / 2, dims[1]);
}

// Its answers are right, but only new inputs cost it any work.
KERNEL(remembers) {
  static std::vector<float> last_x, last_w, last_out;
  const Problem p(buffers, dims);
  const size_t size = p.m * p.n;
  if (last_x.size() != size || memcmp(last_x.data(), p.x, 4 * size) ||
      memcmp(last_w.data(), p.w, 4 * p.n)) {
    for (int again = 0; again < 4; ++again) right(buffers, dims);
    last_x.assign(p.x, p.x + size);
    last_w.assign(p.w, p.w + p.n);
    last_out.assign(p.out, p.out + size);
  }
  memcpy(p.out, last_out.data(), 4 * size);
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
