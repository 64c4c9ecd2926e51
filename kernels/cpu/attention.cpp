// out = softmax(q k^T / sqrt(D)) v, where query i sees keys 0 to i + K - Q.
#include "attention_row_per_lane.h"
#include "attention_shared_row.h"
#include "tasks.h"

namespace {

constexpr int64_t kTileRows = kRowPerLane ? kQueryLanes : 1;

constexpr int64_t scratch_floats(int64_t keys) {
  return kRowPerLane ? sizeof(LaneScratch) / sizeof(float) : round_up(keys, kWidth);
}

}  // namespace

extern "C" int64_t attention_scratch_bytes(const int64_t *dims) {
  return scratch_bytes(scratch_floats(dims[4]));
}

extern "C" void attention(void *const *buffers, const int64_t *dims) {
  const int64_t groups = dims[0] * dims[2], heads = dims[1] / dims[2];
  const int64_t queries = dims[3], keys = dims[4], rows = heads * queries;
  // A group is the query rows that share a key head, and a task stays inside one. By default a task
  // is one tile of rows. Later queries see more keys, so threads take the tasks round-robin.
  const int64_t grain = kGrain ? kGrain : kTileRows, group_tasks = ceil_div(rows, grain);
  const int64_t tasks = groups * group_tasks;
  const int64_t work = groups * rows * (keys - queries / 2) * (kDepth + kValueDepth + 16) / 8;
  const bool threaded = kGrain || work >= 2 * kLeastTaskWork;
  const int64_t at_once = kShares ? ceil_div(tasks, kShares) : threaded ? 1 : tasks;

  for_tasks(tasks, at_once, [=](int64_t task, int64_t end_task, int thread) {
    float *scratch = (float *)buffers[4] + thread * thread_floats(scratch_floats(keys));
    for (; task < end_task; ++task) {
      const int64_t g = task / group_tasks, first = task % group_tasks * grain;
      const Group group{(const Element *)buffers[0] + g * rows * kDepth,
                        (const Element *)buffers[1] + g * keys * kDepth,
                        (const Element *)buffers[2] + g * keys * kValueDepth,
                        (Element *)buffers[3] + g * rows * kValueDepth,
                        heads,
                        queries,
                        keys};
      const int64_t end = lesser(first + grain, rows);
      for (int64_t row = first; row < end; row += kTileRows) {
        if constexpr (kRowPerLane) {
          attend_tile(group, row, lesser(kTileRows, end - row), *(LaneScratch *)scratch);
        } else {
          attend_row(group, row, scratch);
        }
      }
    }
  });
}
