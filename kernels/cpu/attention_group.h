// A group: one key head, and the queries of all the heads that share it.
#pragma once

#include "functions.h"
#include "operands.h"

namespace {

constexpr int64_t kDepth = KS_DIM5, kValueDepth = KS_DIM6;

KS_INLINE float score_scale() { return float(1 / __builtin_sqrt(double(kDepth))); }

// Rows are numbered by query first and head second, so that neighbours see nearly the same keys.
struct Group {
  const Element *q, *k, *v;
  Element *out;
  int64_t heads, queries, keys;

  KS_INLINE int64_t keys_seen(int64_t row) const { return row / heads + keys - queries + 1; }
  // A row's index in q and in out, which are ordered by head first.
  KS_INLINE int64_t place(int64_t row) const { return row % heads * queries + row / heads; }
};

// Calls visit(column, mask) on each vector of a row.
template <class Visit>
KS_INLINE void each_vector(int64_t columns, Visit visit) {
  const int64_t whole = columns / kWidth * kWidth;
  KS_ROLLED for (int64_t column = 0; column < whole; column += kWidth) visit(column, kAllLanes);
  if (whole < columns) visit(whole, first_lanes(columns - whole));
}

template <int kValue>
struct Count {
  static constexpr int kCount = kValue;
};

// Cuts [0, kTotal) into spans of kSpan, and calls visit(first, Count<length>) on each. The last may
// be shorter.
template <int64_t kTotal, int kSpan, class Visit>
KS_INLINE void each_span(Visit visit) {
  constexpr int64_t kWhole = kTotal / kSpan * kSpan;
  KS_ROLLED for (int64_t first = 0; first < kWhole; first += kSpan) visit(first, Count<kSpan>{});
  if constexpr (kWhole < kTotal) visit(kWhole, Count<kTotal - kWhole>{});
}

}  // namespace
