// Barriers, SIMD-group operations, atomics, and the attributes that give a thread its position.
#pragma once

#include "metal_math.h"

namespace sim {

SIM_UNCHECKED inline uint thread_index() { return place.index; }
inline uint lane() { return thread_index() % kLanes; }

template <typename T>
SIM_UNCHECKED T value_of(const Exchange &met, uint lane) {
  T value;
  __builtin_memcpy(&value, met.values[lane % kLanes], sizeof value);
  return value;
}

// A tree reduction over the active lanes in the mask `lanes`, or `none` if no such lane is active.
template <typename T, typename Combine>
SIM_UNCHECKED T combine(T value, uint lanes, T none, int line, Combine both) {
  static_assert(sizeof(T) <= kValueBytes, "too wide for a SIMD-group operation");
  const Exchange &met = exchange(&value, sizeof value, line);
  T values[kLanes];
  uint count = 0;
  for (uint lane = 0; lane < kLanes; ++lane) {
    if (!((met.active & lanes) >> lane & 1)) continue;
    __builtin_memcpy(&values[count++], met.values[lane], sizeof value);
  }
  for (uint step = 1; step < count; step *= 2) {
    for (uint i = 0; i + step < count; i += 2 * step) values[i] = both(values[i], values[i + step]);
  }
  return count ? values[0] : none;
}

// Reading an inactive lane gives the junk bytes (poison) that stand for an undefined value. Reading
// a lane out of range gives the caller's own value.
template <typename T>
T shuffle(T value, uint from, int line) {
  static_assert(sizeof(T) <= kValueBytes, "too wide for a SIMD-group operation");
  const Exchange &met = exchange(&value, sizeof value, line);
  return from < kLanes ? value_of<T>(met, from) : value;
}

inline uint3 triple(const unsigned *axes) { return uint3(axes[0], axes[1], axes[2]); }
inline uint groups_of(uint size, const unsigned *axes) {
  return (axes[0] * axes[1] * axes[2] + size - 1) / size;
}

// The attributes that MLX offers a kernel, by name.
namespace attribute {
inline uint3 threads_per_grid() { return triple(place.grid); }
inline uint3 grid_size() { return triple(place.grid); }
inline uint3 grid_origin() { return uint3(0); }
inline uint3 threadgroups_per_grid() { return triple(place.groups); }
inline uint3 threadgroup_position_in_grid() { return triple(place.group); }
inline uint3 threads_per_threadgroup() { return triple(place.group_size); }
inline uint3 dispatch_threads_per_threadgroup() { return triple(place.full_group_size); }
inline uint3 thread_position_in_threadgroup() { return triple(place.position); }
SIM_UNCHECKED inline uint3 thread_position_in_grid() {
  const auto along = [](uint group, uint size, uint position) { return group * size + position; };
  return uint3(along(place.group[0], place.full_group_size[0], place.position[0]),
               along(place.group[1], place.full_group_size[1], place.position[1]),
               along(place.group[2], place.full_group_size[2], place.position[2]));
}
inline uint thread_index_in_threadgroup() { return thread_index(); }
inline uint thread_execution_width() { return kLanes; }
inline uint threads_per_simdgroup() { return kLanes; }
inline uint thread_index_in_simdgroup() { return lane(); }
inline uint simdgroup_index_in_threadgroup() { return thread_index() / kLanes; }
inline uint simdgroups_per_threadgroup() { return groups_of(kLanes, place.group_size); }
inline uint dispatch_simdgroups_per_threadgroup() {
  return groups_of(kLanes, place.full_group_size);
}
inline uint thread_index_in_quadgroup() { return thread_index() % 4; }
inline uint quadgroup_index_in_threadgroup() { return thread_index() / 4; }
inline uint quadgroups_per_threadgroup() { return groups_of(4, place.group_size); }
inline uint dispatch_quadgroups_per_threadgroup() { return groups_of(4, place.full_group_size); }
}  // namespace attribute

}  // namespace sim

#define SIM_LINE int line = __builtin_LINE()

namespace metal {

enum class mem_flags { mem_none = 0, mem_device = 1, mem_threadgroup = 2, mem_texture = 4 };
constexpr mem_flags operator|(mem_flags a, mem_flags b) { return mem_flags(int(a) | int(b)); }

inline void threadgroup_barrier(mem_flags, SIM_LINE) { sim::barrier(line); }
inline void simdgroup_barrier(mem_flags, SIM_LINE) { sim::exchange(&line, 0, line); }

#define SIM_REDUCTION(name, lanes, none, both)                                          \
  template <typename T>                                                                 \
  T name(T value, SIM_LINE) {                                                           \
    return sim::combine(value, lanes, T(none), line, [](T a, T b) { return T(both); }); \
  }
SIM_REDUCTION(simd_sum, ~0u, 0, a + b)
SIM_REDUCTION(simd_product, ~0u, 1, a *b)
SIM_REDUCTION(simd_max, ~0u, 0, max(a, b))
SIM_REDUCTION(simd_min, ~0u, 0, min(a, b))
SIM_REDUCTION(simd_and, ~0u, 0, a &b)
SIM_REDUCTION(simd_or, ~0u, 0, a | b)
SIM_REDUCTION(simd_xor, ~0u, 0, a ^ b)
SIM_REDUCTION(simd_broadcast_first, ~0u, 0, ((void)b, a))
SIM_REDUCTION(simd_prefix_inclusive_sum, ~0u >> (31 - sim::lane()), 0, a + b)
SIM_REDUCTION(simd_prefix_exclusive_sum, (1u << sim::lane()) - 1, 0, a + b)
SIM_REDUCTION(quad_sum, 15u << (sim::lane() & ~3u), 0, a + b)

inline bool simd_all(bool value, SIM_LINE) { return simd_and(uint(value), line); }
inline bool simd_any(bool value, SIM_LINE) { return simd_or(uint(value), line); }
inline bool simd_is_first(SIM_LINE) { return simd_min(sim::lane(), line) == sim::lane(); }

#define SIM_SHUFFLE(name, from)             \
  template <typename T>                     \
  T name(T value, ushort by, SIM_LINE) {    \
    return sim::shuffle(value, from, line); \
  }
SIM_SHUFFLE(simd_shuffle, by)
SIM_SHUFFLE(simd_broadcast, by)
SIM_SHUFFLE(simd_shuffle_xor, sim::lane() ^ by)
SIM_SHUFFLE(simd_shuffle_down, sim::lane() + by)
SIM_SHUFFLE(simd_shuffle_up, sim::lane() - by)
SIM_SHUFFLE(simd_shuffle_rotate_down, (sim::lane() + by) % sim::kLanes)
SIM_SHUFFLE(simd_shuffle_rotate_up, (sim::lane() - by) % sim::kLanes)

enum memory_order { memory_order_relaxed };

template <typename T>
struct atomic {
  T value;
};
typedef atomic<int> atomic_int;
typedef atomic<uint> atomic_uint;
typedef atomic<float> atomic_float;

// Fibers are never preempted, so a plain update is atomic. It skips the check for data races.
#define SIM_ATOMIC(name, updated)                                          \
  template <typename T>                                                    \
  SIM_UNCHECKED T name(atomic<T> *at, sim::undeduced<T> b, memory_order) { \
    sim::expect_inside(at, sizeof *at);                                    \
    const T a = at->value;                                                 \
    at->value = updated;                                                   \
    return a;                                                              \
  }
SIM_ATOMIC(atomic_store_explicit, b)
SIM_ATOMIC(atomic_exchange_explicit, b)
SIM_ATOMIC(atomic_fetch_add_explicit, a + b)
SIM_ATOMIC(atomic_fetch_sub_explicit, a - b)
SIM_ATOMIC(atomic_fetch_max_explicit, max(a, b))
SIM_ATOMIC(atomic_fetch_min_explicit, min(a, b))

template <typename T>
SIM_UNCHECKED T atomic_load_explicit(const atomic<T> *at, memory_order) {
  sim::expect_inside(at, sizeof *at);
  return at->value;
}

}  // namespace metal
