#include "softmax.h"

threadgroup float scratch[32];
threadgroup float2 pairs[32];
const Team team = {thread_index_in_simdgroup, simdgroup_index_in_threadgroup,
                   simdgroups_per_threadgroup};
const uint row = threadgroup_position_in_grid.y, width = x_shape[1];
const size_t start = size_t(row) * width;
softmax_row<PASSES, HELD>(x + start, out + start, width, width, team, scratch, pairs);
