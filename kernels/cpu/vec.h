// Vec: kWidth floats, their arithmetic, and the reduction across their lanes.
#pragma once

#include "registers.h"

namespace {

constexpr int kParts = greater(kWidth / kRegLanes, 1);  // registers in a Vec
constexpr int kPartLanes = kWidth / kParts;             // lanes in use in each
constexpr float kInfinity = __builtin_inff();

#define KS_EACH_PART(p) KS_UNROLL for (int p = 0; p < kParts; ++p)

struct Vec {
  Reg part[kParts];

  Vec() = default;
  // GCC copies a plain struct in pieces smaller than a register, and the next load then stalls.
  KS_INLINE Vec(const Vec &other) { *this = other; }
  KS_INLINE Vec &operator=(const Vec &other) {
    KS_EACH_PART(p) part[p] = other.part[p];
    return *this;
  }
  // x - 0 is x for every x, so this is a plain broadcast.
  KS_INLINE Vec(float x) { KS_EACH_PART(p) part[p] = x - Reg{}; }
};

#define KS_LANEWISE(signature, expression)       \
  KS_INLINE Vec signature {                      \
    Vec result;                                  \
    KS_EACH_PART(p) result.part[p] = expression; \
    return result;                               \
  }

// clang-format off
KS_LANEWISE(operator+(Vec a, Vec b), a.part[p] + b.part[p])
KS_LANEWISE(operator-(Vec a, Vec b), a.part[p] - b.part[p])
KS_LANEWISE(operator*(Vec a, Vec b), a.part[p] * b.part[p])
KS_LANEWISE(operator/(Vec a, Vec b), a.part[p] / b.part[p])
KS_LANEWISE(operator-(Vec a), -a.part[p])
KS_LANEWISE(fma(Vec a, Vec b, Vec c), fma(a.part[p], b.part[p], c.part[p]))
KS_LANEWISE(in_register(Vec a), in_register(a.part[p]))
KS_LANEWISE(sqrt(Vec a), sqrt(a.part[p]))
KS_LANEWISE(max(Vec a, Vec b), max(a.part[p], b.part[p]))
KS_LANEWISE(min(Vec a, Vec b), min(a.part[p], b.part[p]))
KS_LANEWISE(if_less(Vec a, Vec b, Vec then, Vec otherwise),
            a.part[p] < b.part[p] ? then.part[p] : otherwise.part[p])
// The float whose exponent field is the low bits of `a`.
KS_LANEWISE(low_bits_as_exponent(Vec a), (Reg)((BitsReg)a.part[p] << 23))
// clang-format on

KS_INLINE float lane_of(Vec v, int lane) { return v.part[lane / kPartLanes][lane % kPartLanes]; }

KS_INLINE Vec lane_numbers() {
  Vec v = 0.0f;
  KS_UNROLL for (int l = 0; l < kWidth; ++l) v.part[l / kPartLanes][l % kPartLanes] = l;
  return v;
}

struct Add {
  static constexpr float kIdentity = 0;
  template <class V>
  static KS_INLINE V apply(V a, V b) {
    return a + b;
  }
};

struct Max {
  static constexpr float kIdentity = -kInfinity;
  template <class V>
  static KS_INLINE V apply(V a, V b) {
    return max(a, b);
  }
};

template <int... kIndex>
struct Indices {};
template <int kCount, int... kIndex>
constexpr auto indices() {
  if constexpr (kCount == 0) return Indices<kIndex...>{};
  if constexpr (kCount > 0) return indices<kCount - 1, kCount - 1, kIndex...>();
}

#ifdef __clang__
#define KS_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define KS_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, IntReg{__VA_ARGS__})
#endif

// Broadcasts one lane of v's first register to every lane.
KS_INLINE Vec spread(Vec v, int lane) {
#ifdef __clang__
  return v.part[0][lane];
#else
  // With a subscript, GCC would spill the whole object that holds `v` to the stack.
  const Reg all = __builtin_shuffle(v.part[0], IntReg{} + lane);
  KS_EACH_PART(p) v.part[p] = all;
  return v;
#endif
}

// Combines lanes kStep apart: those of `a` into the lanes whose bit kStep is clear, and those of
// `b` into the rest.
template <class Op, int kStep, int... kLane>
KS_INLINE Reg fold_pair(Reg a, Reg b, Indices<kLane...>) {
  const Reg own = KS_SHUFFLE(a, b, (kLane & kStep ? kLane + kRegLanes : kLane)...);
  const Reg other = KS_SHUFFLE(a, b, (kLane & kStep ? kLane : kLane + kRegLanes)...);
  return Op::apply(own, KS_SHUFFLE(other, other, (kLane ^ kStep)...));
}

template <class Op, int kCount, int kStep = 1>
KS_INLINE Reg fold_registers(Reg *rows) {
  if constexpr (kStep == kPartLanes) {
    return rows[0];
  } else {
    constexpr int kPairs = greater(kCount / 2, 1);
    KS_UNROLL for (int i = 0; i < kPairs; ++i) {
      const Reg second = rows[lesser(2 * i + 1, kCount - 1)];
      rows[i] = fold_pair<Op, kStep>(rows[2 * i], second, indices<kRegLanes>());
    }
    return fold_registers<Op, kPairs, 2 * kStep>(rows);
  }
}

// Reduces the kCount vectors row(0), row(1), ... across their lanes, for little more than the cost
// of one. kCount is a power of two, and lane l of the result belongs to vector l % kCount. The
// order of the operations is the same for every vector and every count.
template <class Op, int kCount, class Row>
KS_INLINE Vec fold(Row row) {
  constexpr int kAtOnce = lesser(kCount, kPartLanes);
  Vec result;
  KS_EACH_PART(p) {
    Reg rows[kAtOnce];
    KS_UNROLL for (int i = 0; i < kAtOnce; ++i) {
      const Vec v = row((p * kAtOnce + i) % kCount);
      rows[i] = v.part[0];
      KS_UNROLL for (int q = 1; q < kParts; ++q) rows[i] = Op::apply(rows[i], v.part[q]);
    }
    result.part[p] = fold_registers<Op, kAtOnce>(rows);
  }
  return result;
}

KS_INLINE bool any_nonzero(Vec v) {
  return lane_of(fold<Add, 1>([&](int) { return max(v, -v); }), 0) != 0;
}

}  // namespace
