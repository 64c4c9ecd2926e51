// The reduction that every row kernel shares: within each SIMD group, then across them.

// A thread's place in its threadgroup, whose size is a multiple of the 32 lanes.
struct Team {
  uint lane, simdgroup, simdgroups;
};

struct Sum {
  static float identity() { return 0.0f; }
  static float across_lanes(float value) { return metal::simd_sum(value); }
};

struct Max {
  // Finite, so that a thread that sees only -inf never computes inf - inf.
  static float identity() { return -FLT_MAX; }
  static float across_lanes(float value) { return metal::simd_max(value); }
};

// Reduces `value` over the threadgroup. Every thread must call it, and gets the result. `scratch`
// has 32 slots, and is free again on return.
template <typename Op, typename Value>
inline Value reduce(Value value, Team team, threadgroup Value *scratch) {
  value = Op::across_lanes(value);
  if (team.lane == 0) scratch[team.simdgroup] = value;
  threadgroup_barrier(mem_flags::mem_threadgroup);  // every slot is written
  value = Op::identity();
  if (team.lane < team.simdgroups) value = scratch[team.lane];
  threadgroup_barrier(mem_flags::mem_threadgroup);  // every slot is read
  return Op::across_lanes(value);
}
