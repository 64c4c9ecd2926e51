// The timing loop of the `native` boundary on a CPU. It is C++ because a call through Python takes
// longer than a small kernel does.
#include <stdint.h>
#include <time.h>

static int64_t now_ns() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC_RAW, &time);
  return time.tv_sec * int64_t{1000000000} + time.tv_nsec;
}

// Returns the time in ns. Calls rotate through `count` sets of buffers; the last one uses sets[0].
extern "C" int64_t timed_calls(void (*entry)(void *const *, const int64_t *),
                               void *const *const *sets, int64_t count, const int64_t *dims,
                               int64_t calls) {
  int64_t which = (calls - 1) % count;
  const int64_t start = now_ns();
  for (int64_t call = 0; call < calls; ++call, which = (which ? which : count) - 1)
    entry(sets[which], dims);
  return now_ns() - start;
}
