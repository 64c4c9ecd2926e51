// The mapping in which each lane holds its own row, and a vector one column of kWidth rows.
// No reduction crosses lanes and no lane idles at a row's end, but a matrix is read by strides.
#pragma once

#include "operands.h"
#include "stream.h"

namespace {

// Masked accesses for a partial tile. Only a task's last tile can be one, so they are not inlined.
__attribute__((noinline, unused)) Vec load_some(const Element *p, int64_t stride, Mask mask) {
  return load_strided(p, stride, mask);
}
__attribute__((noinline, unused)) void store_some(Element *p, int64_t stride, Vec v, Mask mask) {
  store_strided(p, stride, v, mask);
}

// One column of a tile. SharedAt, in shared_row.h, documents the members.
template <bool kCausal, bool kFull>
struct LaneAt {
  int64_t row, column;
  float *scratch;
  Mask mask;
  Vec lengths;

  template <int64_t kStride>
  KS_INLINE Vec operator()(Matrix<kStride> m) const {
    const Element *p = m.data + row * kStride + column;
    if constexpr (!kFull) return load_some(p, kStride, mask);
    return kStride == 1 ? load(p) : load_strided(p, kStride, kAllLanes);
  }
  KS_INLINE Vec operator()(Weights w) const { return broadcast(w.data + column); }
  template <int64_t kStride>
  KS_INLINE void write(Matrix<kStride> m, Vec v) const {
    Element *p = m.data + row * kStride + column;
    if constexpr (!kFull) return store_some(p, kStride, v, mask);
    kStride == 1 ? store(p, v) : store_strided(p, kStride, v, kAllLanes);
  }
  KS_INLINE void write(Matrix<> m, Vec left, Vec right) const {
    write(m, left), write(Matrix<>(m.data, kColumns), right);
  }

  KS_INLINE Vec before_update(Matrix<> m) const { return (*this)(m); }
  KS_INLINE void update(Matrix<> m, Vec v) const { write(m, v); }
  KS_INLINE Vec once(Vec after, Vec before) const {
    return kFull ? after : if_less(lane_numbers(), __builtin_popcount(mask), after, before);
  }

  KS_INLINE Vec of(Vec per_row) const { return per_row; }
  KS_INLINE Vec visible(Vec v, Vec otherwise = 0.0f) const {
    return kCausal ? if_less(float(column), lengths, v, otherwise) : v;
  }

  // Lane-interleaved: element i of a lane lies at kWidth * i + lane.
  KS_INLINE void keep(Vec v) const { store(scratch + kWidth * column, v); }
  KS_INLINE Vec kept() const { return load(scratch + kWidth * column); }
  KS_INLINE void add_to_column(Vec v) const { keep(kept() + once(v, 0.0f)); }

  KS_INLINE void prefetch(Matrix<>, int) const {}
};

// A tile of up to kWidth rows. SharedTile, in shared_row.h, documents the members.
template <bool kCausal>
struct LaneTile {
  static constexpr int kRows = kWidth;
  static constexpr int64_t kScratchFloats = kWidth * kColumns, kColumnFloats = kScratchFloats;
  static constexpr bool kOverlaps = false;

  int64_t first;
  int rows;
  float *scratch;
  Stream *stream;  // unused: strided stores are too slow to gain from streaming

  KS_INLINE float &kept(int slot, int64_t column) const { return scratch[kWidth * column + slot]; }
  static KS_INLINE Vec column_sums(const float *scratch, int64_t column, Mask mask) {
    Vec sums = 0.0f;
    KS_ROLLED for (int lane = 0; lane < kWidth; ++lane) {
      sums = sums + load_strided(scratch + kWidth * column + lane, kWidth, mask);
    }
    return sums;
  }

  template <class T, class Term>
  KS_INLINE T reduce(Term term) const {
    return with_columns([&](auto at) {
      return accumulate<T, kColumns>(longest(), [&](int64_t column, T &chain) {
        T with_column = chain;
        term(at(column), with_column);
        KS_UNROLL for (int i = 0; i < T::kSize; ++i) {
          chain[i] = at(column).visible(with_column[i], chain[i]);
        }
      });
    });
  }

  template <class Write>
  KS_INLINE void write(Matrix<> y, Write write) const {
    with_columns([&](auto at) {
      const int64_t columns = longest();
      repeat<kColumns>(0, columns, [&](int64_t column) { write(at(column)); });
      repeat<kColumns>(columns, kColumns, [&](int64_t column) { at(column).write(y, 0.0f); });
    });
  }

 private:
  KS_INLINE int64_t longest() const {
    return kCausal && kColumns > kWidth ? lesser(first % kColumns + rows, kColumns) : kColumns;
  }

  template <class Body>
  KS_INLINE auto with_columns(Body body) const {
    Vec lengths = lane_numbers() + float(first % kColumns + 1);
    for (int64_t wraps = ceil_div(kWidth, kColumns); kCausal && wraps; --wraps) {
      lengths = if_less(float(kColumns), lengths, lengths - float(kColumns), lengths);
    }
    const Mask mask = first_lanes(rows);
    if (rows == kWidth) {
      return body(
          [&](int64_t c) { return LaneAt<kCausal, true>{first, c, scratch, mask, lengths}; });
    }
    return body(
        [&](int64_t c) { return LaneAt<kCausal, false>{first, c, scratch, mask, lengths}; });
  }
};

}  // namespace
