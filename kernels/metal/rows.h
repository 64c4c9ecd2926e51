#include "reduce.h"

// A threadgroup walks its row in steps, in which each thread takes four neighbouring columns.
// An input's pointer type is a template parameter, as MLX passes a small input as `constant`.

inline uint column_of(Team team, uint step) {
  return 4 * (32 * (step * team.simdgroups + team.simdgroup) + team.lane);
}

// HELD is the number of steps that stay in registers, or 0 for a row that is read in each pass.
// A constant count lets the compiler unroll the loops, without which an array lives in memory.
template <int HELD>
inline uint steps_over(Team team, uint width) {
  const uint per_step = 4 * 32 * team.simdgroups;
  return HELD > 0 ? uint(HELD) : (width + per_step - 1) / per_step;
}

template <typename Input>
inline float4 load(Input row, uint column, uint width, float fill) {
  float4 values = float4(fill);
  if (column + 4 <= width) {
    row += column;
    values = float4(float(row[0]), float(row[1]), float(row[2]), float(row[3]));
  } else {
    for (uint i = 0; i < 4; ++i) {
      if (column + i < width) values[i] = float(row[column + i]);
    }
  }
  return values;
}

template <typename T>
inline void store(device T *row, uint column, uint width, float4 values) {
  if (column + 4 <= width) {
    row += column;
    for (uint i = 0; i < 4; ++i) row[i] = T(values[i]);
  } else {
    for (uint i = 0; i < 4; ++i) {
      if (column + i < width) row[column + i] = T(values[i]);
    }
  }
}

// `values`, with 0 in the columns from `width` on.
inline float4 zero_from(uint width, uint column, float4 values) {
  return metal::select(float4(0.0f), values, uint4(0, 1, 2, 3) + column < uint4(width));
}

inline float sum_of(float4 values) { return (values.x + values.y) + (values.z + values.w); }

inline float max_of(float4 values) {
  return metal::max(metal::max(values.x, values.y), metal::max(values.z, values.w));
}
