// Attention one query at a time, with the lanes along its depth: for groups of too few queries
// to fill a vector, as when decoding.
#pragma once

#include "attention_group.h"

namespace {

constexpr int kSumVecs = greater(8 / kParts, 1);  // vectors of output that one pass over v builds

// Stores one query's scores, padded with -inf to whole vectors, and returns their maximum.
KS_INLINE Vec score_row(const Element *q, const Element *k, int64_t keys, float *scores) {
  Vec top = -kInfinity;
  KS_ROLLED for (int64_t key = 0; key < keys; key += kWidth) {
    const int count = lesser<int64_t>(kWidth, keys - key);
    Vec dots[kWidth];
    // Four keys at a time share each load of q. Past the end, the last key is repeated.
    constexpr int kAtOnce = lesser(kWidth, 4);
    KS_ROLLED for (int first = 0; first < kWidth; first += kAtOnce) {
      Sum sums[kAtOnce];
      each_vector(kDepth, [&](int64_t d, Mask mask) {
        const Vec query = load(q + d, mask);
        KS_UNROLL for (int j = 0; j < kAtOnce; ++j) {
          const Element *row = k + (key + lesser(first + j, count - 1)) * kDepth;
          sums[j][0] = fma(query, load(row + d, mask), sums[j][0]);
        }
      });
      KS_UNROLL for (int j = 0; j < kAtOnce; ++j) dots[first + j] = sums[j][0];
    }
    const Vec scaled = fold<Add, kWidth>([&](int j) { return dots[j]; }) * score_scale();
    store(scores + key, if_less(lane_numbers(), count, scaled, -kInfinity));
    top = max(top, scaled);
  }
  return fold<Max, 1>([&](int) { return top; });
}

KS_INLINE void attend_row(const Group &group, int64_t row, float *scores) {
  const int64_t keys = group.keys_seen(row), place = group.place(row);
  const Vec top = score_row(group.q + place * kDepth, group.k, keys, scores);

  Sum total = accumulate<Sum, kAnySteps>(ceil_div(keys, kWidth), [&](int64_t i, Sum &sum) {
    const Vec weight = exp_nonpositive(load(scores + i * kWidth) - top);
    store(scores + i * kWidth, weight);
    sum[0] = sum[0] + weight;
  });
  const Vec scale = 1.0f / fold<Add, 1>([&](int) { return total[0]; });

  each_span<kValueDepth, kSumVecs * kWidth>([&](int64_t first, auto span) {
    constexpr int kCount = decltype(span)::kCount, kVecs = ceil_div(kCount, kWidth);
    const auto mask = [](int i) { return first_lanes(lesser(kWidth, kCount - i * kWidth)); };
    using Row = Totals<Add, kVecs>;
    Row sums = accumulate<Row, kAnySteps>(keys, [&](int64_t key, Row &sums) {
      const Vec weight = broadcast(scores + key);
      const Element *v = group.v + key * kValueDepth + first;
      KS_UNROLL for (int i = 0; i < kVecs; ++i) {
        sums[i] = fma(weight, load(v + i * kWidth, mask(i)), sums[i]);
      }
    });
    Element *out = group.out + place * kValueDepth + first;
    KS_UNROLL for (int i = 0; i < kVecs; ++i) store(out + i * kWidth, sums[i] * scale, mask(i));
  });
}

}  // namespace
