// Operands, running totals, and the order in which a row is summed. shared_row.h and row_per_lane.h
// both use them.
#pragma once

#include "access.h"

namespace {

// Rows of kStride elements.
template <int64_t kStride = KS_DIM1>
struct Matrix {
  Element *data;
  KS_INLINE Matrix(void *buffer, int64_t column = 0) : data((Element *)buffer + column) {}
};

// One row of weights, which applies to every row of a matrix.
struct Weights {
  const Element *data;
  KS_INLINE Weights(void *buffer) : data((const Element *)buffer) {}
};

// kCount reductions that are taken in one pass.
template <class Operation, int kCount>
struct Totals {
  using Op = Operation;
  static constexpr int kSize = kCount;
  Vec of[kCount];

  KS_INLINE Totals() { KS_UNROLL for (Vec &total : of) total = Op::kIdentity; }
  KS_INLINE Vec &operator[](int i) { return of[i]; }
  KS_INLINE void merge(const Totals &other) {
    KS_UNROLL for (int i = 0; i < kCount; ++i) of[i] = Op::apply(of[i], other.of[i]);
  }
};
using Sum = Totals<Add, 1>;
using Sums = Totals<Add, 2>;
using Maximum = Totals<Max, 1>;

// Calls visit(i) from `first` up to `end`, which is at most kMost. Only a short loop is unrolled.
template <int64_t kMost, class Visit>
KS_INLINE void repeat(int64_t first, int64_t end, Visit visit) {
  if constexpr (kMost <= 8) {
    KS_UNROLL for (int64_t i = 0; i < kMost; ++i) {
      if (first <= i && i < end) visit(i);
    }
  } else {
    KS_ROLLED for (int64_t i = first; i < end; ++i) visit(i);
  }
}

constexpr int64_t kAnySteps = INT64_MAX;

// Calls step(i, totals) for each i below `steps`, which is at most kMostSteps. Several chains of
// totals hide the adder's latency. A long row is summed in runs of about the square root of its
// length, so that the rounding error grows with that root and not with the length.
template <class T, int64_t kMostSteps, class Step>
KS_INLINE T accumulate(int64_t steps, Step step) {
  constexpr int kChains = power_of_two(lesser<int64_t>(kMostSteps / 6, 8 / T::kSize / kParts), 1,
                                       greater(4 / kParts, 1));
  constexpr int64_t kRun = kMostSteps <= 1 << 18 ? 1024 : 2048;
  const auto run = [&](int64_t first, int64_t end) {
    T chains[kChains];
    if constexpr (kChains == 1) {
      repeat<kMostSteps>(first, end, [&](int64_t i) { step(i, chains[0]); });
      return chains[0];
    }
    const int64_t whole = end - (uint64_t)(end - first) % kChains;
    KS_ROLLED for (int64_t i = first; i < whole; i += kChains) {
      KS_UNROLL for (int c = 0; c < kChains; ++c) step(i + c, chains[c]);
    }
    // Each step keeps to its own chain, so that masked steps after a row's end change no bit.
    KS_UNROLL for (int c = 0; c < kChains - 1; ++c) {
      if (whole + c < end) step(whole + c, chains[c]);
    }
    if constexpr (kChains == 4) chains[0].merge(chains[2]), chains[1].merge(chains[3]);
    if constexpr (kChains >= 2) chains[0].merge(chains[1]);
    return chains[0];
  };
  if constexpr (kMostSteps <= kRun) return run(0, steps);
  T totals;
  KS_ROLLED for (int64_t first = 0; first < steps; first += kRun) {
    totals.merge(run(first, lesser(first + kRun, steps)));
  }
  return totals;
}

}  // namespace
