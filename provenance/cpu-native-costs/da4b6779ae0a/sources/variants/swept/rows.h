// The three ways that an operator walks its rows, under either mapping.
//
// An operator's lambdas take `at`, one vector's place: at(x) loads it, at.write(y, v) stores it,
// and at.of(statistic) is its row's value. Lambdas capture by value. `work` is the cost of an
// element, in the units of tasks.h.
#pragma once

#include "row_per_lane.h"
#include "shared_row.h"
#include "tasks.h"

namespace {

template <bool kCausal>
auto tile_type() {
  if constexpr (kRowPerLane) return LaneTile<kCausal>{};
  if constexpr (!kRowPerLane) return SharedTile<kCausal>{};
}
template <bool kCausal = false>
using Tile = decltype(tile_type<kCausal>());

// For an operator that calls at.keep().
constexpr int64_t kKeptBytes = scratch_bytes(Tile<>::kScratchFloats);

template <bool kCausal>
KS_INLINE Tile<kCausal> tile_at(int64_t first, int64_t end, float *scratch) {
  return {first, int(lesser<int64_t>(end - first, Tile<kCausal>::kRows)), scratch};
}

// Calls write(at) on every vector.
template <class Write>
KS_INLINE void map_rows(int64_t rows, int work, Matrix<> y, Write write) {
  const int64_t grain = task_rows(rows, work * KS_DIM1, Tile<>::kRows);
  for_tasks(rows, grain, [=](int64_t first, int64_t end, int) {
    for (; first < end; first += Tile<>::kRows) tile_at<false>(first, end, nullptr).write(y, write);
  });
}

// The same where rows do not matter: under shared_row, a task's rows are walked as one.
template <class Write>
KS_INLINE void map_elements(int64_t rows, int work, Matrix<> y, Write write) {
  if constexpr (kRowPerLane) {
    map_rows(rows, work, y, write);
  } else {
    const int64_t size = rows * kColumns;
    const int64_t grain = kGrain ? lesser(kGrain, rows) * kColumns : task_rows(size, work, 64);
    for_tasks(size, grain, [=](int64_t first, int64_t end, int) {
      if (end - first < kWidth)
        return write(SharedAt<>{0, first, 0, nullptr, first_lanes(end - first)});
      cover(y.data, first, end, [&](int64_t column) { write(SharedAt<>{0, column}); });
    });
  }
}

// Reduces each row with term(at, totals). Then finish(tile, totals), which may reduce the tile
// again, returns the write(at) of its output.
template <class T, bool kCausal = false, class Term, class Finish>
KS_INLINE void reduce_and_map_rows(int64_t rows, int work, Matrix<> y, void *scratch, Term term,
                                   Finish finish) {
  constexpr int kRows = Tile<kCausal>::kRows;
  // A causal row pays in full only for its visible columns; the rest is a cheap fill.
  const int64_t row_work =
      kCausal ? work * lesser(rows, kColumns) / 2 + kColumns / 4 : work * kColumns;
  const int64_t grain = task_rows(rows, row_work, kRows, kCausal ? 8 : 1);
  for_tasks(rows, grain, [=](int64_t first, int64_t end, int thread) {
    float *own =
        scratch ? (float *)scratch + thread * thread_floats(Tile<>::kScratchFloats) : nullptr;
    Tile<kCausal> tile = tile_at<kCausal>(first, end, own);
    T totals;
    for (bool reduced = false; tile.rows > 0;) {
      if (!reduced) totals = tile.template reduce<T>(term);
      const auto write = finish(tile, totals);
      const Tile<kCausal> next = tile_at<kCausal>(tile.first + kRows, end, own);
      if constexpr (Tile<kCausal>::kOverlaps) {
        reduced = next.rows == kRows;
        if (reduced) totals = tile.template write_and_reduce<T>(y, write, next, term);
      }
      if (!reduced) tile.write(y, write);
      tile = next;
    }
  });
}

}  // namespace
