#include "rows.h"

threadgroup float scratch[32];
const Team team = {thread_index_in_simdgroup, simdgroup_index_in_threadgroup,
                   simdgroups_per_threadgroup};
const uint width = x_shape[1], steps = steps_over<HELD>(team, width);
const size_t start = size_t(threadgroup_position_in_grid.y) * width;
float4 held[HELD > 0 ? HELD : 1];

float4 squares = float4(0.0f);
for (uint step = 0; step < steps; ++step) {
  const float4 values = load(x + start, column_of(team, step), width, 0.0f);
  if (HELD > 0) held[step] = values;
  squares += values * values;
}
const float mean_square = reduce<Sum>(sum_of(squares), team, scratch) / float(width);
const float scale = metal::precise::rsqrt(mean_square + as_type<float>(EPS_BITS));

for (uint step = 0; step < steps; ++step) {
  const uint column = column_of(team, step);
  const float4 values = HELD > 0 ? held[step] : load(x + start, column, width, 0.0f);
  store(out + start, column, width, values * scale * load(w, column, width, 0.0f));
}
