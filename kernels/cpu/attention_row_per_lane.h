// Attention with a query in each lane, a block of keys at a time, under a running maximum. Each
// element of k and v is broadcast to all lanes: neither is transposed, and no sum crosses lanes.
#pragma once

#include "attention_group.h"

namespace {

// Both matrix products keep kQueryVecs x kSpan vectors of sums, in 3/4 of the registers.
constexpr int kQueryVecs =
    greater<int>(1, lesser<int64_t>(kMachineRegisters / 8 / kParts, ceil_div(kGroupRows, kWidth)));
constexpr int kSpan = lesser(8, greater(2, kMachineRegisters * 3 / 4 / (kQueryVecs * kParts)));
constexpr int kQueryLanes = kQueryVecs * kWidth;
constexpr int kBlockKeys = 48;  // so that a block of keys or values stays in L1
static_assert(kBlockKeys % kSpan == 0);

constexpr int64_t kStageColumns = greater(kDepth, kValueDepth);

// In all but `stage`, the last index is the query's lane.
struct LaneScratch {
  float queries[kDepth][kQueryLanes];
  float scores[kBlockKeys][kQueryLanes];
  float sums[kValueDepth][kQueryLanes];
  float stage[greater(kBlockKeys, kQueryLanes) * kStageColumns];  // rows, as float32
};

#define KS_EACH_QUERY_VEC(i) KS_UNROLL for (int i = 0; i < kQueryVecs; ++i)

template <class To, class From>
KS_INLINE void convert(To *to, const From *from, int64_t count) {
  each_vector(count, [&](int64_t i, Mask mask) { store(to + i, load(from + i, mask), mask); });
}

template <class T>
KS_INLINE const float *as_floats(const T *from, int64_t count, float *stage) {
  if constexpr (sizeof(T) == sizeof(float)) return from;
  return convert(stage, from, count), stage;
}

// Calls done(j, i, sum) with the sum over steps s of *scalar(j, s) * lanes[s][vector i].
template <int kCount, class Scalar, class Done>
KS_INLINE void multiply(const float (*lanes)[kQueryLanes], int64_t steps, Scalar scalar,
                        Done done) {
  Vec sums[kCount][kQueryVecs];
  KS_UNROLL for (int j = 0; j < kCount; ++j) KS_EACH_QUERY_VEC(i) sums[j][i] = 0.0f;
  // Otherwise the compiler spills the sums, to handle zero steps.
  if (steps < 1) __builtin_unreachable();
  KS_ROLLED for (int64_t s = 0; s < steps; ++s) {
    Vec row[kQueryVecs];
    KS_EACH_QUERY_VEC(i) row[i] = load(lanes[s] + i * kWidth);
    KS_UNROLL for (int j = 0; j < kCount; ++j) {
      const Vec factor = broadcast(scalar(j, s));
      KS_EACH_QUERY_VEC(i) sums[j][i] = fma(factor, row[i], sums[j][i]);
    }
  }
  KS_UNROLL for (int j = 0; j < kCount; ++j) KS_EACH_QUERY_VEC(i) done(j, i, sums[j][i]);
}

KS_INLINE void score_block(const float *k, int keys, LaneScratch &s) {
  KS_ROLLED for (int key = 0; key < keys; key += kSpan) {
    // A span that overruns the block repeats its last key, into scores that are never read.
    const auto element = [&](int j, int64_t d) {
      return k + lesser(key + j, keys - 1) * kDepth + d;
    };
    multiply<kSpan>(s.queries, kDepth, element,
                    [&](int j, int i, Vec score) { store(s.scores[key + j] + i * kWidth, score); });
  }
}

// The softmax so far of one vector of queries.
struct Running {
  Vec top = -kInfinity, total = 0.0f;
  Vec decay;  // exp(old top - new top), by which the last block rescales all earlier sums

  // Turns a block's scores into weights, in place. Every lane sees the first `common` keys, and
  // `seen` has the number of keys that each lane sees.
  KS_INLINE void weigh(float *scores, int keys, int common, Vec seen) {
    KS_ROLLED for (int key = common; key < keys; ++key) {
      float *p = scores + key * kQueryLanes;
      store(p, if_less(float(key), seen, load(p), -kInfinity));
    }
    const auto score = [&](int64_t key) { return load(scores + key * kQueryLanes); };
    const Vec before = top;
    top = max(top, accumulate<Maximum, kBlockKeys>(keys, [&](int64_t key, Maximum &largest) {
                largest[0] = max(largest[0], score(key));
              })[0]);
    decay = exp_nonpositive(before - top);
    total = fma(total, decay, accumulate<Sum, kBlockKeys>(keys, [&](int64_t key, Sum &sum) {
                  const Vec weight = exp_nonpositive(score(key) - top);
                  store(scores + key * kQueryLanes, weight);
                  sum[0] = sum[0] + weight;
                })[0]);
  }
};

KS_INLINE void add_block(const float *v, int keys, const Running *running, LaneScratch &s) {
  each_span<kValueDepth, kSpan>([&](int64_t column, auto span) {
    const auto element = [&](int j, int64_t key) { return v + key * kValueDepth + column + j; };
    multiply<decltype(span)::kCount>(s.scores, keys, element, [&](int j, int i, Vec sum) {
      float *p = s.sums[column + j] + i * kWidth;
      store(p, fma(load(p), running[i].decay, sum));
    });
  });
}

KS_INLINE void attend_tile(const Group &group, int64_t first, int rows, LaneScratch &s) {
  // Spare lanes repeat the last row.
  const int64_t fewest = group.keys_seen(first), most = group.keys_seen(first + rows - 1);
  float extra_keys[kQueryLanes];
  KS_ROLLED for (int lane = 0; lane < kQueryLanes; ++lane) {
    const int64_t row = first + lesser(lane, rows - 1);
    extra_keys[lane] = group.keys_seen(row) - fewest;
    convert(s.stage + lane * kDepth, group.q + group.place(row) * kDepth, kDepth);
  }
  KS_ROLLED for (int lane = 0; lane < kQueryLanes; lane += kWidth) {
    KS_ROLLED for (int64_t d = 0; d < kDepth; ++d) {
      const Vec q = load_strided(s.stage + lane * kDepth + d, kDepth, kAllLanes);
      store(s.queries[d] + lane, q * score_scale());
    }
    KS_ROLLED for (int64_t d = 0; d < kValueDepth; ++d) store(s.sums[d] + lane, 0.0f);
  }

  Running running[kQueryVecs];
  for (int64_t key = 0; key < most; key += kBlockKeys) {
    const int keys = lesser<int64_t>(kBlockKeys, most - key);
    const int common = greater<int64_t>(0, lesser<int64_t>(keys, fewest - key));
    score_block(as_floats(group.k + key * kDepth, keys * kDepth, s.stage), keys, s);
    KS_ROLLED for (int i = 0; i < kQueryVecs; ++i) {
      const Vec seen = load(extra_keys + i * kWidth) + float(fewest - key);
      running[i].weigh((float *)s.scores + i * kWidth, keys, common, seen);
    }
    add_block(as_floats(group.v + key * kValueDepth, keys * kValueDepth, s.stage), keys, running,
              s);
  }

  KS_ROLLED for (int lane = 0; lane < kQueryLanes; lane += kWidth) {
    const Vec scale = 1.0f / running[lane / kWidth].total;
    KS_ROLLED for (int64_t d = 0; d < kValueDepth; ++d) {
      const Vec out = load(s.sums[d] + lane) * scale;
      store_strided(s.stage + lane * kValueDepth + d, kValueDepth, out, kAllLanes);
    }
  }
  KS_ROLLED for (int lane = 0; lane < rows; ++lane) {
    Element *out = group.out + group.place(first + lane) * kValueDepth;
    convert(out, s.stage + lane * kValueDepth, kValueDepth);
  }
}

}  // namespace
