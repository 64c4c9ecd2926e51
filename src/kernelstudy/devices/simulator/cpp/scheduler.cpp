// Runs a threadgroup's threads as fibers. Each SIMD group runs as far ahead of the others as the
// barriers allow, which is the worst that a GPU may do.
#undef _FORTIFY_SOURCE  // the fortified longjmp refuses to change stacks
#ifdef __APPLE__
#define _XOPEN_SOURCE 700
#endif

#include <setjmp.h>
#include <ucontext.h>

#include <cstring>

#include "state.h"

namespace sim {

Place place;
Clocks clocks;
char *stack;

namespace {

enum class State { kReady, kAtExchange, kAtBarrier, kDone };

struct Fiber {
  jmp_buf resume;
  char *stack;
};

struct Thread {
  State state;
  int line;  // the source line at which it waits
  Fiber *fiber;
  unsigned position[3];
  unsigned char value[kValueBytes];
};

Thread threads[kMaxThreads];
Exchange exchanges[kMaxThreads / kLanes];
Fiber fibers[kMaxThreads];
Fiber *idle[kMaxThreads];
unsigned fiber_count, idle_count;
jmp_buf scheduler;
unsigned schedule;
uint64_t random_state;

unsigned least(unsigned a, unsigned b) { return a < b ? a : b; }

// Fills `order` with 0 to count - 1: ascending in schedule 0, descending in schedule 1, and
// otherwise shuffled, with the schedule's number as the seed.
void arrange(unsigned *order, size_t count) {
  for (size_t i = 0; i < count; ++i) order[i] = schedule == 1 ? count - 1 - i : i;
  for (size_t i = count; schedule > 1 && i > 1; --i) {
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    const size_t other = (random_state >> 32) * i >> 32;
    const unsigned moved = order[other];
    order[other] = order[i - 1];
    order[i - 1] = moved;
  }
}

// Fibers start with setcontext but switch with _longjmp, since swapcontext makes a system call.
void suspend(State state, int line) {
  Thread &thread = threads[place.index];
  thread.state = state;
  thread.line = line;
  if (!_setjmp(thread.fiber->resume)) _longjmp(scheduler, 1);
}

void serve() {
  for (;;) {
    run_thread();
    idle[idle_count++] = threads[place.index].fiber;
    suspend(State::kDone, 0);
  }
}

[[noreturn]] void start_fiber(Thread &thread) {
  static char *const stacks = allocate(kMaxThreads * kStackBytes);
  static ucontext_t context;
  thread.fiber = &fibers[fiber_count];
  stack = thread.fiber->stack = stacks + fiber_count++ * kStackBytes;
  getcontext(&context);
  context.uc_stack.ss_sp = stack;
  context.uc_stack.ss_size = kStackBytes;
  makecontext(&context, serve, 0);
  setcontext(&context);
  fault(nullptr, "could not be started");
}

void resume(unsigned index) {
  Thread &thread = threads[index];
  place.index = index;
  memcpy(place.position, thread.position, sizeof place.position);
  if (_setjmp(scheduler)) return;
  if (!thread.fiber && !idle_count) start_fiber(thread);
  if (!thread.fiber) thread.fiber = idle[--idle_count];
  stack = thread.fiber->stack;
  _longjmp(thread.fiber->resume, 1);
}

// Completes the SIMD-group operation on the earliest source line at which any lane waits. So lanes
// in a branch catch up with those that wait after it.
bool complete_exchange(unsigned simdgroup, unsigned lanes) {
  Thread *first = threads + simdgroup * kLanes;
  int line = 0;
  for (unsigned lane = 0; lane < lanes; ++lane) {
    if (first[lane].state == State::kAtExchange && (!line || first[lane].line < line)) {
      line = first[lane].line;
    }
  }
  if (!line) return false;
  Exchange &met = exchanges[simdgroup];
  met.active = 0;
  memset(met.values, poison - 1, sizeof met.values);  // differs from an unwritten output's poison
  for (unsigned lane = 0; lane < lanes; ++lane) {
    if (first[lane].state != State::kAtExchange || first[lane].line != line) continue;
    met.active |= 1u << lane;
    memcpy(met.values[lane], first[lane].value, kValueBytes);
    first[lane].state = State::kReady;
  }
  clocks.simdgroup[simdgroup] = ++clocks.now;
  return true;
}

void run_simdgroup(unsigned simdgroup, unsigned lanes) {
  unsigned order[kLanes];
  do {
    arrange(order, lanes);
    for (unsigned i = 0; i < lanes; ++i) {
      const unsigned index = simdgroup * kLanes + order[i];
      if (threads[index].state == State::kReady) resume(index);
    }
  } while (complete_exchange(simdgroup, lanes));
}

bool complete_barrier(unsigned count) {
  unsigned waiter = 0;
  while (waiter < count && threads[waiter].state != State::kAtBarrier) ++waiter;
  if (waiter == count) return false;
  const int line = threads[waiter].line;
  for (unsigned index = 0; index < count; ++index) {
    place.index = index;
    if (threads[index].state == State::kDone) {
      fault(nullptr,
            "returns while thread %u waits at the barrier on line %d: every thread "
            "must reach a barrier",
            waiter, line);
    }
    if (threads[index].line != line) {
      fault(nullptr,
            "waits at the barrier on line %d, and thread %u at the one on line %d: every "
            "thread must reach the same barrier",
            threads[index].line, waiter, line);
    }
    threads[index].state = State::kReady;
  }
  clocks.barrier = ++clocks.now;
  return true;
}

void run_threadgroup(unsigned group) {
  for (int axis = 0; axis < 3; ++axis) {
    const unsigned full = place.full_group_size[axis];
    place.group[axis] = group % place.groups[axis];
    place.group_size[axis] = least(full, place.grid[axis] - place.group[axis] * full);
    group /= place.groups[axis];
  }
  unsigned count = 0;
  for (unsigned z = 0; z < place.group_size[2]; ++z) {
    for (unsigned y = 0; y < place.group_size[1]; ++y) {
      for (unsigned x = 0; x < place.group_size[0]; ++x) {
        threads[count++] = {State::kReady, 0, nullptr, {x, y, z}, {}};
      }
    }
  }
  clocks.group_start = clocks.barrier = ++clocks.now;
  reset_scratch();
  const unsigned simdgroups = (count + kLanes - 1) / kLanes;
  unsigned order[kMaxThreads / kLanes];
  do {
    arrange(order, simdgroups);
    for (unsigned i = 0; i < simdgroups; ++i) {
      run_simdgroup(order[i], least(kLanes, count - order[i] * kLanes));
    }
  } while (complete_barrier(count));
}

}  // namespace

void barrier(int line) { suspend(State::kAtBarrier, line); }

const Exchange &exchange(const void *value, unsigned size_bytes, int line) {
  memcpy(threads[place.index].value, value, size_bytes);
  suspend(State::kAtExchange, line);
  return exchanges[place.index / kLanes];
}

void run_grid(unsigned number) {
  random_state = schedule = number;
  size_t count = 1;
  for (int axis = 0; axis < 3; ++axis) {
    const unsigned full = place.full_group_size[axis];
    count *= place.groups[axis] = (place.grid[axis] + full - 1) / full;
  }
  unsigned *order = new unsigned[count];
  arrange(order, count);
  for (size_t i = 0; i < count; ++i) run_threadgroup(order[i]);
  delete[] order;
}

}  // namespace sim
