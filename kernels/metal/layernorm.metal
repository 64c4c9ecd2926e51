#include "rows.h"

threadgroup float scratch[32];
const Team team = {thread_index_in_simdgroup, simdgroup_index_in_threadgroup,
                   simdgroups_per_threadgroup};
const uint width = x_shape[1], steps = steps_over<HELD>(team, width);
const size_t start = size_t(threadgroup_position_in_grid.y) * width;
float4 held[HELD > 0 ? HELD : 1];

float4 sums = float4(0.0f);
for (uint step = 0; step < steps; ++step) {
  const float4 values = load(x + start, column_of(team, step), width, 0.0f);
  if (HELD > 0) held[step] = values;
  sums += values;
}
const float mean = reduce<Sum>(sum_of(sums), team, scratch) / float(width);

// Sum the squares about the mean: mean(x^2) - mean^2 would cancel on a row with a large offset.
float4 squares = float4(0.0f);
for (uint step = 0; step < steps; ++step) {
  const uint column = column_of(team, step);
  const float4 values = HELD > 0 ? held[step] : load(x + start, column, width, 0.0f);
  const float4 centred = zero_from(width, column, values - mean);
  squares += centred * centred;
}
const float variance = reduce<Sum>(sum_of(squares), team, scratch) / float(width);
const float scale = metal::precise::rsqrt(variance + as_type<float>(EPS_BITS));

for (uint step = 0; step < steps; ++step) {
  const uint column = column_of(team, step);
  const float4 values = HELD > 0 ? held[step] : load(x + start, column, width, 0.0f);
  const float4 weights = load(w, column, width, 0.0f), biases = load(b, column, width, 0.0f);
  store(out + start, column, width, (values - mean) * scale * weights + biases);
}
