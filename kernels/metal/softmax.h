#include "rows.h"

// The softmax of a row's first `live` columns, with 0 in the rest, in three forms. The fast exp is
// accurate enough: no argument is positive, so it loses digits only on tiny results.

// A maximum in x, and in y the sum of exp(value - maximum).
struct MaxAndSum {
  static float2 identity() { return float2(Max::identity(), 0.0f); }

  static float2 across_lanes(float2 pair) {
    for (ushort distance = 16; distance > 0; distance /= 2) {
      const float2 other = metal::simd_shuffle_xor(pair, distance);
      const float top = metal::max(pair.x, other.x);
      pair = float2(
          top, pair.y * metal::fast::exp(pair.x - top) + other.y * metal::fast::exp(other.x - top));
    }
    return pair;
  }
};

// Reads the row for its maximum, and again for its sum.
template <typename Input>
inline float2 max_then_sum(Input row, uint live, Team team, threadgroup float *scratch) {
  const uint steps = steps_over<0>(team, live);
  float top = Max::identity();
  for (uint step = 0; step < steps; ++step) {
    top = metal::max(top, max_of(load(row, column_of(team, step), live, -INFINITY)));
  }
  top = reduce<Max>(top, team, scratch);
  float4 sums = float4(0.0f);
  for (uint step = 0; step < steps; ++step) {
    sums += metal::fast::exp(load(row, column_of(team, step), live, -INFINITY) - top);
  }
  return float2(top, reduce<Sum>(sum_of(sums), team, scratch));
}

// Reads the row once, rescaling the sum as the maximum grows.
template <typename Input>
inline float2 max_with_sum(Input row, uint live, Team team, threadgroup float2 *scratch) {
  const uint steps = steps_over<0>(team, live);
  float2 pair = MaxAndSum::identity();
  for (uint step = 0; step < steps; ++step) {
    const float4 values = load(row, column_of(team, step), live, -INFINITY);
    const float top = metal::max(pair.x, max_of(values));
    pair = float2(top,
                  pair.y * metal::fast::exp(pair.x - top) + sum_of(metal::fast::exp(values - top)));
  }
  return reduce<MaxAndSum>(pair, team, scratch);
}

// The last pass of both looped forms.
template <typename Input, typename T>
inline void normalize_row(Input row, device T *out, uint live, uint width, Team team, float2 pair) {
  const uint steps = steps_over<0>(team, width);
  const float scale = 1.0f / pair.y;
  for (uint step = 0; step < steps; ++step) {
    const uint column = column_of(team, step);
    float4 result = float4(0.0f);
    if (column < live)
      result = metal::fast::exp(load(row, column, live, -INFINITY) - pair.x) * scale;
    store(out, column, width, zero_from(live, column, result));
  }
}

// Holds the row in registers, so each element takes one read and one exp.
template <int HELD, typename Input, typename T>
inline void softmax_in_registers(Input row, device T *out, uint live, uint width, Team team,
                                 threadgroup float *scratch) {
  float4 held[HELD > 0 ? HELD : 1];
  float top = Max::identity();
  for (int step = 0; step < HELD; ++step) {
    held[step] = load(row, column_of(team, step), live, -INFINITY);
    top = metal::max(top, max_of(held[step]));
  }
  top = reduce<Max>(top, team, scratch);
  float4 sums = float4(0.0f);
  for (int step = 0; step < HELD; ++step) {
    held[step] = metal::fast::exp(held[step] - top);
    sums += held[step];
  }
  const float scale = 1.0f / reduce<Sum>(sum_of(sums), team, scratch);
  for (int step = 0; step < HELD; ++step) {
    const uint column = column_of(team, step);
    store(out, column, width, zero_from(live, column, held[step] * scale));
  }
}

template <int PASSES, int HELD, typename Input, typename T>
inline void softmax_row(Input row, device T *out, uint live, uint width, Team team,
                        threadgroup float *scratch, threadgroup float2 *pairs) {
  if (PASSES == 1) {
    softmax_in_registers<HELD>(row, out, live, width, team, scratch);
  } else if (PASSES == 2) {
    normalize_row(row, out, live, width, team, max_with_sum(row, live, team, pairs));
  } else {
    normalize_row(row, out, live, width, team, max_then_sum(row, live, team, scratch));
  }
}
