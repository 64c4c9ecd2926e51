// Rows of different lengths: row r is the elements from offsets[r] up to offsets[r + 1].
//
// A run is a stretch of one row. An operator is a struct: measure(run) gives a run's Statistics,
// merge(a, b) joins those of two runs, and write(run, statistics, length) stores a run's results.
#pragma once

#include "operands.h"
#include "tasks.h"

#ifndef KS_SIZE0
#error "define KS_SIZE0, the number of values"
#endif

namespace {

constexpr int64_t kElements = KS_SIZE0;
// A row's fixed cost, in elements, so that short and empty rows count as work too.
constexpr int64_t kRowCost = 64;
// A run of up to this length gets a scratch float for each element (Run::kept). Both fit in L1.
constexpr int64_t kKeptRun = 4096;

// One vector of a run. Only the last has idle lanes.
template <bool kLast>
struct RaggedAt {
  int64_t index;
  int count;

  KS_INLINE Mask mask() const { return kLast ? first_lanes(count) : kAllLanes; }
  KS_INLINE Vec operator()(const Element *p) const { return load(p + index, mask()); }
  KS_INLINE void write(Element *p, Vec v) const { store(p + index, v, mask()); }
  KS_INLINE Vec or_else(Vec v, float idle) const {
    return kLast ? if_less(lane_numbers(), count, v, idle) : v;
  }
  // Prefetches `ahead` elements on. Rows are adjacent, so this loads a later row during this one.
  KS_INLINE void prefetch(const Element *p, int64_t ahead) const {
    const uintptr_t address = (uintptr_t)p + (index + ahead) * sizeof(Element);
    __builtin_prefetch((const void *)address, 0, kPrefetchLocality);
  }
};

// A stretch of one row, of at least one element. `kept` is scratch for it, or null.
struct Run {
  int64_t begin, end;
  float *kept;

  KS_INLINE int64_t size() const { return end - begin; }
  KS_INLINE int64_t whole() const { return uint64_t(size() - 1) / kWidth; }
  KS_INLINE int64_t ahead() const { return lesser<int64_t>(size(), 16384) + 1024; }
  KS_INLINE RaggedAt<false> at(int64_t i) const { return {begin + i * kWidth, kWidth}; }
  KS_INLINE RaggedAt<true> last() const {
    return {begin + whole() * kWidth, int(size() - whole() * kWidth)};
  }

  template <class Visit>
  KS_INLINE void each(Visit visit) const {
    KS_ROLLED for (int64_t i = 0, count = whole(); i < count; ++i) visit(at(i));
    visit(last());
  }

  // Reduces the run with term(at, totals), and leaves each result in every lane. A short run takes
  // one simple loop, so that only one branch can be mispredicted.
  template <class T, class Term>
  KS_INLINE T reduce(Term term) const {
    T totals;
    if (whole() < 16) {
      each([&](auto at) KS_INLINED { term(at, totals); });
    } else {
      totals = accumulate<T, kAnySteps>(
          whole(), [&](int64_t i, T &chain) KS_INLINED { term(at(i), chain); });
      term(last(), totals);
    }
    KS_UNROLL for (Vec &total : totals.of) {
      total = fold<typename T::Op, 1>([&](int) { return total; });
    }
    return totals;
  }
};

// Offsets are clamped as they are read, so even invalid ones cause no access outside a buffer.
struct RaggedRows {
  const int32_t *offsets;
  int64_t count;

  KS_INLINE int64_t offset(int64_t row) const {
    return lesser<int64_t>(greater(offsets[row], 0), kElements);
  }
  // The first row with at least `work` before it, counting each element as 1 and a row as kRowCost.
  KS_INLINE int64_t row_at(int64_t work) const {
    int64_t low = 0;
    for (int64_t high = count; low < high;) {
      const int64_t middle = (low + high) / 2;
      if (offset(middle) + middle * kRowCost < work) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }
};

// Each of `tasks` threads measures a part of the row, and then writes it.
template <class Op>
KS_INLINE void share_row(const Op &op, int64_t begin, int64_t end, int64_t tasks) {
  typename Op::Statistics parts[kThreads], *const found = parts;
  const int64_t length = end - begin, size = round_up(ceil_div(length, tasks), 64);
  for_tasks(length, size, [=](int64_t first, int64_t stop, int) {
    found[first / size] = op.measure(Run{begin + first, begin + stop, nullptr});
  });
  for (int64_t i = 1; i * size < length; ++i) parts[0] = op.merge(parts[0], parts[i]);
  for_tasks(length, size, [=](int64_t first, int64_t stop, int) {
    op.write(Run{begin + first, begin + stop, nullptr}, found[0], length);
  });
}

// Applies `op` to every row. Threads get equal work, not equal numbers of rows. A row that is too
// long to balance is shared by all threads.
template <class Op>
KS_INLINE void map_ragged_rows(const Op &op, const void *offsets, int64_t count) {
  const RaggedRows rows{(const int32_t *)offsets, count};
  const int64_t work = kElements + count * kRowCost;
  const int64_t tasks = greater<int64_t>(lesser<int64_t>(kThreads, work / kLeastTaskWork), 1);
  const int64_t share = ceil_div(work, tasks);
  const int64_t longest = tasks > 1 ? greater(share / 4, 2 * kLeastTaskWork) : kElements;
  for_tasks(work, share, [=](int64_t first, int64_t stop, int) {
    alignas(64) float kept[kKeptRun + kWidth];
    for (int64_t row = rows.row_at(first), end = rows.row_at(stop); row < end; ++row) {
      Run run{rows.offset(row), rows.offset(row + 1), nullptr};
      if (run.size() <= 0 || run.size() > longest) continue;
      if (run.size() <= kKeptRun) run.kept = kept;
      op.write(run, op.measure(run), run.size());
    }
  });
  // Find the long rows that were skipped. Each spans a multiple of `longest`, so search at those.
  for (int64_t at = longest, known = 0; tasks > 1 && at < work; at += longest) {
    const int64_t next = rows.row_at(at);
    if (next <= known) continue;
    const int64_t begin = rows.offset(next - 1), end = rows.offset(next);
    if (end - begin > longest) share_row(op, begin, end, tasks);
    known = next;
  }
  // Values outside every row, as in a padded buffer, give zeros.
  const int64_t end = rows.offset(count);
  __builtin_memset(op.out, 0, rows.offset(0) * sizeof(Element));
  __builtin_memset(op.out + end, 0, (kElements - end) * sizeof(Element));
}

// The buffers are the values, the offsets, any gradient of the output, and then the results.
template <class Op>
KS_INLINE void run_pass(void *const *buffers, const int64_t *dims, int result) {
  const Op op{(Element *)buffers[0], (Element *)buffers[2], (Element *)buffers[result]};
  map_ragged_rows(op, buffers[1], dims[0]);
}

}  // namespace
