// What a translated kernel asks of the simulator. It includes no system header, so that a kernel
// compiles quickly and cannot use a name that Metal lacks.
#pragma once

namespace sim {

constexpr unsigned kLanes = 32;
constexpr unsigned kValueBytes = 32;  // the widest value that lanes exchange

// The running thread's place in the grid.
struct Place {
  unsigned grid[3], groups[3], full_group_size[3];
  unsigned group[3], group_size[3];  // the last threadgroup on an axis may be partial
  unsigned position[3], index;       // within the threadgroup
};

// The operands of one SIMD-group operation, from each lane that takes part in it.
struct Exchange {
  unsigned active;  // a bit for each lane
  unsigned char values[kLanes][kValueBytes];
};

extern Place place;
// The byte that fills whatever Metal leaves undefined. It differs for each order of threads tried.
extern unsigned char poison;

void run_thread();  // the translated kernel defines it
void *buffer(int index);
void *scratch(int id, const char *name, unsigned long size_bytes, unsigned long element_bytes);
void barrier(int line);
const Exchange &exchange(const void *value, unsigned size_bytes, int line);
void expect_constant(const void *address);
void expect_inside(const void *address, unsigned long size_bytes);

}  // namespace sim

// The simulator's own reads and writes are not the kernel's, and go unchecked.
#define SIM_UNCHECKED __attribute__((no_sanitize("thread"), noinline))
