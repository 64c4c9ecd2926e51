// Checks each load and store of a kernel. Compiling with -fsanitize=thread puts a call before every
// memory access. This file defines those calls, in place of the sanitizer's own library.
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "state.h"

namespace sim {
namespace {

constexpr size_t kScratchLimitBytes = 32 << 10;
constexpr size_t kGapBytes = 64 << 20;  // between regions, so an overrun hits no neighbour
constexpr int kMaxRegions = 128;

struct History {
  Stamp write, read, other_read;
};

struct Region {
  const char *name;
  Space space;
  char *start;
  size_t size_bytes, element_bytes, origin_bytes;
  int scratch_id;
  unsigned shift;     // log2 of the bytes that one History covers
  History *history;   // null where a kernel cannot write
  char *filled_with;  // an output's init_value
};

Region regions[kMaxRegions];
int region_count;
size_t scratch_bytes;
bool noted_unwritten;

bool is_output(const Region &region) {
  return region.space == Space::kOutput || region.space == Space::kFilledOutput;
}

Region &add_region(const char *name, Space space, size_t size_bytes, size_t element_bytes) {
  if (region_count == kMaxRegions) fault(nullptr, "uses more than %d arrays", kMaxRegions);
  Region &region = regions[region_count++];
  char *start = allocate(size_bytes + 2 * kGapBytes) + kGapBytes;
  region = {name, space, start, size_bytes, element_bytes, 0, -1, 0, nullptr, nullptr};
  if (is_output(region)) region.shift = __builtin_ctzl(element_bytes);
  if (is_output(region) || space == Space::kScratch) {
    region.history = (History *)allocate(((size_bytes >> region.shift) + 1) * sizeof(History));
  }
  return region;
}

Region *region_near(const void *address) {
  for (Region *region = regions; region < regions + region_count; ++region) {
    const size_t offset = uintptr_t(address) - uintptr_t(region->start) + kGapBytes;
    if (offset < region->size_bytes + 2 * kGapBytes) return region;
  }
  return nullptr;
}

long element_at(const Region &region, long offset) {
  const long size = region.element_bytes;
  offset -= region.origin_bytes;
  return (offset < 0 ? offset - size + 1 : offset) / size;
}

// The region that holds the access; null for a thread's own variables and the program's constants.
Region *locate(const void *address, size_t size_bytes, const char *verb, const void *site) {
  if (uintptr_t(address) - uintptr_t(stack) < kStackBytes) return nullptr;
  Region *region = region_near(address);
  if (!region) {
    if (size_t(labs(intptr_t(address) - intptr_t(regions))) < kGapBytes) return nullptr;
    fault(site, "%s out of bounds, far from every array", verb);
  }
  const long offset = (const char *)address - region->start;
  if (offset < 0 || offset + size_bytes > region->size_bytes) {
    fault(site, "%s out of bounds: %s[%ld], of %zu elements", verb, region->name,
          element_at(*region, offset < 0 ? offset : offset + size_bytes - 1),
          region->size_bytes / region->element_bytes);
  }
  return region;
}

bool happened_before(Stamp stamp, const Region &region) {
  if (stamp.clock < clocks.group_start) return !stamp.clock || region.space == Space::kScratch;
  if (stamp.clock < clocks.barrier || stamp.index == place.index) return true;
  const unsigned simdgroup = place.index / kLanes;
  return stamp.index / kLanes == simdgroup && stamp.clock < clocks.simdgroup[simdgroup];
}

void expect_before(Stamp stamp, const Region &region, size_t offset, bool writes,
                   const void *site) {
  if (happened_before(stamp, region)) return;
  const char *verb = writes ? "writes" : "reads", *other = writes ? "read" : "wrote";
  const long element = element_at(region, offset);
  if (stamp.clock < clocks.group_start) {
    fault(site, "%s %s[%ld], which another threadgroup %s: a data race", verb, region.name, element,
          other);
  }
  fault(site, "%s %s[%ld], which thread %u %s with no barrier between: a data race", verb,
        region.name, element, stamp.index, other);
}

// Two threads that write one address may write the same value, and a read of unwritten memory may
// be discarded. So neither is a fault here. If it matters, the output differs between schedules.
void access(const void *address, size_t size_bytes, bool writes, const void *site) {
  Region *region = locate(address, size_bytes, writes ? "writes" : "reads", site);
  if (!region || !size_bytes) return;
  if (!region->history) {
    if (writes) fault(site, "writes to the input %s", region->name);
    return;
  }
  const Stamp now = {clocks.now, place.index};
  const size_t first = (const char *)address - region->start;
  for (size_t offset = first; offset < first + size_bytes; offset += size_t(1) << region->shift) {
    History &history = region->history[offset >> region->shift];
    if (writes) {
      expect_before(history.read, *region, offset, true, site);
      expect_before(history.other_read, *region, offset, true, site);
      history.write = now;
      continue;
    }
    expect_before(history.write, *region, offset, false, site);
    if (history.write.clock < clocks.group_start && !region->filled_with && !noted_unwritten) {
      noted_unwritten = true;
      fprintf(stderr, "thread %u reads %s[%ld], which nothing has written\n", place.index,
              region->name, element_at(*region, offset));
    }
    // A later write must follow every read, but only two are kept. Prefer an earlier reader from
    // another SIMD group, since only a threadgroup barrier orders that one.
    if (!happened_before(history.read, *region) &&
        (history.read.index / kLanes != place.index / kLanes ||
         happened_before(history.other_read, *region))) {
      history.other_read = history.read;
    }
    history.read = now;
  }
}

}  // namespace

void read_buffer(const char *name, Space space, size_t size_bytes, size_t element_bytes,
                 size_t origin_bytes) {
  Region &region = add_region(name, space, size_bytes, element_bytes);
  region.origin_bytes = origin_bytes;
  if (space == Space::kOutput) return;
  if (space == Space::kFilledOutput) region.filled_with = allocate(size_bytes + 1);
  char *into = region.filled_with ? region.filled_with : region.start;
  if (fread(into, 1, size_bytes, stdin) != size_bytes) _Exit(2);
}

void reset_outputs() {
  for (Region *region = regions; region < regions + region_count; ++region) {
    if (!is_output(*region)) continue;
    memset(region->start, poison, region->size_bytes);
    if (region->filled_with) memcpy(region->start, region->filled_with, region->size_bytes);
    memset(region->history, 0, (region->size_bytes >> region->shift) * sizeof(History));
  }
}

void reset_scratch() {
  for (Region *region = regions; region < regions + region_count; ++region) {
    if (region->space == Space::kScratch) memset(region->start, poison, region->size_bytes);
  }
}

void write_outputs() {
  for (Region *region = regions; region < regions + region_count; ++region) {
    if (is_output(*region)) fwrite(region->start, 1, region->size_bytes, stdout);
  }
}

void *buffer(int index) { return regions[index].start + regions[index].origin_bytes; }

void *scratch(int id, const char *name, unsigned long size_bytes, unsigned long element_bytes) {
  for (Region *region = regions; region < regions + region_count; ++region) {
    if (region->scratch_id == id && region->size_bytes == size_bytes) return region->start;
  }
  if ((scratch_bytes += size_bytes) > kScratchLimitBytes) {
    fault(__builtin_return_address(0), "declares %zu bytes of threadgroup memory; Metal has %zu",
          scratch_bytes, kScratchLimitBytes);
  }
  Region &region = add_region(name, Space::kScratch, size_bytes, element_bytes);
  region.scratch_id = id;
  return memset(region.start, poison, size_bytes);
}

void expect_constant(const void *address) {
  const Region *region = region_near(address);
  if (region && region->space != Space::kConstant) {
    fault(__builtin_return_address(0),
          "takes a `constant` pointer to %s, which is in another "
          "address space: Metal would not compile this",
          region->name);
  }
}

void expect_inside(const void *address, unsigned long size_bytes) {
  locate(address, size_bytes, "makes an atomic access", nullptr);
}

}  // namespace sim

#define SITE __builtin_return_address(0)
#define HOOKS(kind, size)                                                          \
  void __tsan_##kind##read##size(void *at) { sim::access(at, size, false, SITE); } \
  void __tsan_##kind##write##size(void *at) { sim::access(at, size, true, SITE); }
#define HOOKS_OF_SIZE(size) HOOKS(, size) HOOKS(unaligned_, size)

extern "C" {
HOOKS_OF_SIZE(1)
HOOKS_OF_SIZE(2)
HOOKS_OF_SIZE(4)
HOOKS_OF_SIZE(8)
HOOKS_OF_SIZE(16)

void __tsan_init() {}
void __tsan_func_entry(void *) {}
void __tsan_func_exit() {}
void __tsan_read_range(void *at, size_t size) { sim::access(at, size, false, SITE); }
void __tsan_write_range(void *at, size_t size) { sim::access(at, size, true, SITE); }

void *__tsan_memset(void *to, int byte, size_t size) {
  sim::access(to, size, true, SITE);
  return memset(to, byte, size);
}

void *__tsan_memmove(void *to, const void *from, size_t size) {
  sim::access(from, size, false, SITE);
  sim::access(to, size, true, SITE);
  return memmove(to, from, size);
}

void *__tsan_memcpy(void *to, const void *from, size_t size) {
  return __tsan_memmove(to, from, size);
}
}
