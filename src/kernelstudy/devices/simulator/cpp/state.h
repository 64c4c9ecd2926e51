// What the scheduler and the memory checker share.
#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime.h"

namespace sim {

constexpr unsigned kMaxThreads = 1024;
constexpr size_t kStackBytes = 256 << 10;

// Who touched memory, and when. The clock ticks at each threadgroup, barrier and SIMD operation.
struct Stamp {
  uint32_t clock;  // 0 if the memory was never touched
  uint32_t index;
};

struct Clocks {
  uint32_t now, group_start, barrier;
  uint32_t simdgroup[kMaxThreads / kLanes];
};

enum class Space { kConstant, kInput, kOutput, kFilledOutput, kScratch };

extern Clocks clocks;
extern char *stack;  // the stack of the running thread

// Ends the process with a message about the running thread. `site` is a code address, or null.
[[noreturn]] void fault(const void *site, const char *format, ...);
char *allocate(size_t size_bytes);

void read_buffer(const char *name, Space space, size_t size_bytes, size_t element_bytes,
                 size_t origin_bytes);
void reset_outputs();
void reset_scratch();
void write_outputs();

void run_grid(unsigned schedule);

}  // namespace sim
