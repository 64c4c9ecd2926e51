// The ways that an operator walks its rows, under either mapping of rows to lanes (shared_row.h or
// row_per_lane.h). A tile is the rows that are processed together.
//
// An operator's lambdas take `at`, one vector's place: at(x) loads it, at.write(y, v) stores it,
// and at.of(statistic) is the statistic of that vector's row. Lambdas capture by value. `work` is
// the cost of an element, where 1 is about one read and one write in cache.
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

// The scratch that an operator needs if it calls at.keep() or at.add_to_column().
constexpr int64_t kKeptBytes = scratch_bytes(Tile<>::kScratchFloats);

template <bool kCausal>
KS_INLINE Tile<kCausal> tile_at(int64_t first, int64_t end, float *scratch, Stream *stream) {
  return {first, int(lesser<int64_t>(end - first, Tile<kCausal>::kRows)), scratch, stream};
}

KS_INLINE float *scratch_of(void *scratch, int thread) {
  return scratch ? (float *)scratch + thread * thread_floats(Tile<>::kScratchFloats) : nullptr;
}

// Calls visit(tile) on every tile, for an operator that writes no matrix.
template <class Visit>
KS_INLINE void each_tile(int64_t rows, int work, Visit visit) {
  const int64_t grain = task_rows(rows, work * KS_DIM1, Tile<>::kRows);
  for_tasks(rows, grain, [=](int64_t first, int64_t end, int) {
    for (; first < end; first += Tile<>::kRows) visit(tile_at<false>(first, end, nullptr, nullptr));
  });
}

// Calls write(at) on every vector.
template <class Write>
KS_INLINE void map_rows(int64_t rows, int work, Matrix<> y, Write write) {
  const int64_t grain = task_rows(rows, work * KS_DIM1, Tile<>::kRows);
  for_tasks(rows, grain, [=](int64_t first, int64_t end, int) {
    with_stream(y.data + first * KS_DIM1, y.data + end * KS_DIM1, [&](Stream *stream) KS_INLINED {
      for (; first < end; first += Tile<>::kRows) {
        tile_at<false>(first, end, nullptr, stream).write(y, write);
      }
    });
  });
}

// As map_rows, for an elementwise operator. Under shared_row, a task's rows are walked as one row.
template <class Write>
KS_INLINE void map_elements(int64_t rows, int work, Matrix<> y, Write write) {
  if constexpr (kRowPerLane) {
    map_rows(rows, work, y, write);
  } else {
    const int64_t size = rows * kColumns;
    const int64_t grain = kGrain ? lesser(kGrain, rows) * kColumns : task_rows(size, work, 64);
    for_tasks(size, grain, [=](int64_t first, int64_t end, int) {
      with_stream(y.data + first, y.data + end, [&](Stream *stream) KS_INLINED {
        if (end - first < kWidth)
          return write(SharedAt<>{stream, 0, first, 0, nullptr, first_lanes(end - first)});
        cover(y.data, first, end, [&](int64_t column) { write(SharedAt<>{stream, 0, column}); });
      });
    });
  }
}

// Reduces each row with term(at, totals). Then finish(tile, totals), which may reduce the tile
// again, returns a lambda write(at) that stores the output.
template <class T, bool kCausal = false, class Term, class Finish>
KS_INLINE void reduce_and_map_rows(int64_t rows, int work, Matrix<> y, void *scratch, Term term,
                                   Finish finish) {
  constexpr int kRows = Tile<kCausal>::kRows;
  // A causal row pays in full only for its visible columns; the rest is a cheap fill.
  const int64_t row_work =
      kCausal ? work * lesser(rows, kColumns) / 2 + kColumns / 4 : work * kColumns;
  const int64_t grain = task_rows(rows, row_work, kRows, kCausal ? 8 : 1);
  for_tasks(rows, grain, [=](int64_t first, int64_t end, int thread) {
    with_stream(y.data + first * KS_DIM1, y.data + end * KS_DIM1, [&](Stream *stream) KS_INLINED {
      float *own = scratch_of(scratch, thread);
      Tile<kCausal> tile = tile_at<kCausal>(first, end, own, stream);
      T totals;
      for (bool reduced = false; tile.rows > 0;) {
        if (!reduced) totals = tile.template reduce<T>(term);
        const auto write = finish(tile, totals);
        const Tile<kCausal> next = tile_at<kCausal>(tile.first + kRows, end, own, stream);
        if constexpr (Tile<kCausal>::kOverlaps) {
          reduced = next.rows == kRows;
          if (reduced) totals = tile.template write_and_reduce<T>(y, write, next, term);
        }
        if (!reduced) tile.write(y, write);
        tile = next;
      }
    });
  });
}

// An operator that uses at.add_to_column() calls this before its rows, and write_column_sums after.
KS_INLINE void clear_column_sums(void *scratch) {
  for (int thread = 0; thread < kThreads; ++thread) {
    __builtin_memset(scratch_of(scratch, thread), 0, 4 * Tile<>::kColumnFloats);
  }
}

KS_INLINE void write_column_sums(Element *out, void *scratch) {
  KS_ROLLED for (int64_t column = 0; column < kColumns; column += kWidth) {
    const Mask mask = first_lanes(lesser<int64_t>(kWidth, kColumns - column));
    Vec sums = 0.0f;
    for (int thread = 0; thread < kThreads; ++thread) {
      sums = sums + Tile<>::column_sums(scratch_of(scratch, thread), column, mask);
    }
    store(out + column, sums, mask);
  }
}

}  // namespace
