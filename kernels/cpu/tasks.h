// Splits rows into tasks, and runs them on OpenMP's persistent pool. A single task runs on the
// calling thread.
#pragma once

#include "settings.h"

#ifdef _OPENMP
#include <omp.h>
#endif

namespace {

// The least work that is worth a thread, where 1 is about one element read and written in cache. It
// is several times the cost of starting and joining a thread, which grows with the pool.
constexpr int64_t kLeastTaskWork = 64 * 1024 + 2048 * kThreads;

// The rows in a task: as the `grain` param says, or else an even share for each thread that the
// work is worth. For rows of unequal cost, pass `shares` to get that many tasks for each thread.
KS_INLINE int64_t task_rows(int64_t rows, int64_t row_work, int64_t multiple, int shares = 1) {
  if (kGrain) return kGrain;
  if (kShares) return round_up(ceil_div(rows, kShares), multiple);
  const int64_t threads = lesser<int64_t>(kThreads, rows * row_work / kLeastTaskWork);
  return threads <= 1 ? rows : round_up(ceil_div(rows, threads * shares), multiple);
}

// A thread's part of the scratch buffer starts on its own pair of cache lines.
constexpr int64_t thread_floats(int64_t floats) { return round_up(floats, 32); }
constexpr int64_t scratch_bytes(int64_t floats) { return 4 * kThreads * thread_floats(floats); }

// One copy of the kernel serves the serial and the threaded path.
#if KS_THREADS > 1
#define KS_TASK __attribute__((noinline, flatten))
#else
#define KS_TASK inline __attribute__((flatten))
#endif

template <class Task>
KS_TASK void run_task(const Task &shared, int64_t first, int64_t end, int thread) {
  const Task task = shared;  // a private copy, so the compiler knows that no store aliases it
  task(first, end, thread);
}

// Calls task(first, end, thread) on each run of `grain` rows.
template <class Task>
KS_INLINE void for_tasks(int64_t rows, int64_t grain, const Task &task) {
#ifdef _OPENMP
  if (kThreads > 1 && grain < rows) {
    // Always the whole pool: a team of another size would end and restart threads. A fixed
    // schedule keeps each row in one core's cache from call to call.
#pragma omp parallel for num_threads(kThreads) schedule(static, 1)
    for (int64_t first = 0; first < rows; first += grain) {
      run_task(task, first, lesser(first + grain, rows), omp_get_thread_num());
    }
    return;
  }
#endif
  if (!kGrain && kShares <= 1) return run_task(task, 0, rows, 0);
  for (int64_t first = 0; first < rows; first += grain) {
    run_task(task, first, lesser(first + grain, rows), 0);
  }
}

}  // namespace
