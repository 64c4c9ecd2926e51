// The mapping in which a vector's lanes hold neighbouring columns of one row.
//
// A row's last vector is moved back to end with the row, so it too is whole. A reduction masks
// the lanes that it has already seen; a write stores the same values again. Only a row that is
// shorter than one vector needs masked loads and stores.
#pragma once

#include "operands.h"
#include "stream.h"

namespace {

// Short rows go in tiles that fit in L1. One vector holds a tile's statistics, a lane for each row.
constexpr int kSharedTileRows = power_of_two(2048 / kColumns, 1, kPartLanes);

constexpr int64_t kKeptColumns = round_up(kColumns, kWidth);

// Which kind of loop along a row a vector is in. It matters only if kWalksLines, where such loops
// move along cache lines.
enum class Walk {
  kNone,
  kReading,  // a loop that reduces, from the row's first column
  kWriting,  // a loop that writes, aligned to the output's cache lines
};

// One vector of a row. With kEdge it is the row's last, and only lanes [from, to) count.
template <bool kEdge = false>
struct SharedAt {
  Stream *stream;
  int64_t row, column;
  int slot = 0;  // the row's place in its tile
  float *scratch = nullptr;
  Mask mask = kAllLanes;
  int from = 0, to = kWidth;
  Walk walk = Walk::kNone;
  int64_t origin = 0;     // the loop's first column
  int part = 0;           // the half of the row that this pass writes, if kStreamsParts
  mutable int reads = 0;  // the matrix reads so far

  template <int64_t kStride>
  KS_INLINE Vec operator()(Matrix<kStride> m) const {
    const Element *p = m.data + row * kStride + column;
    constexpr int64_t kNextRowBytes =
        ceil_div(kPrefetchBytes, kRowBytes) * kStride * sizeof(Element);
    if constexpr (kStreamsParts) {
      // Each of the two passes prefetches half of the matrices, so that both keep memory busy.
      if (reads++ % 2 == part) prefetch_ahead(p, kNextRowBytes);
      return read(m.data, row * kStride);
    }
    if (walk != Walk::kWriting) return prefetch_ahead(p), read(m.data, row * kStride);
    if constexpr (kWritesApart) prefetch_ahead(p, kNextRowBytes);
    return load(p);  // an input is usually aligned as the output is
  }
  // Unless the rows are streamed, weights mostly stay in L1.
  KS_INLINE Vec operator()(Weights w) const {
    return kStream ? read(w.data, 0) : load(w.data + column, mask);
  }
  template <int64_t kStride>
  KS_INLINE void write(Matrix<kStride> m, Vec v) const {
    Element *p = m.data + row * kStride + column;
    if (kStream && walk == Walk::kWriting) return stream_vector(p, v);
    if constexpr (kStream) return store(stream->place(p), v, mask);
    prefetch_ahead(p), claim_ahead(p), store(p, v, mask);
  }
  // Writes this column of both halves of a row, or only of `part` if kStreamsParts.
  KS_INLINE void write(Matrix<> m, Vec left, Vec right) const {
    if (part == 0) write(m, left);
    if (part == 1 || !kStreamsParts) write(Matrix<>(m.data, kColumns), right);
  }
  // Reads an input that update() overwrites. It avoids read(), whose loads of whole cache lines
  // would stall on update()'s recent stores.
  KS_INLINE Vec before_update(Matrix<> m) const {
    const Element *p = m.data + row * KS_DIM1 + column;
    return prefetch_ahead(p), load(p, mask);
  }
  // Overwrites an input, which is in cache already.
  KS_INLINE void update(Matrix<> m, Vec v) const {
    store(m.data + row * KS_DIM1 + column, v, mask);
  }

  // Returns `after`, but `before` in the lanes that an earlier vector of the reduction has covered.
  KS_INLINE Vec once(Vec after, Vec before) const {
    return kEdge ? if_less(lane_numbers(), from, before, after) : after;
  }

  // This row's value of a statistic of the tile.
  KS_INLINE Vec of(Vec per_row) const {
    if constexpr (kSharedTileRows == 1) return per_row;
    return spread(per_row, slot);
  }
  // `v`, with zero in the columns past the row's length.
  KS_INLINE Vec visible(Vec v) const { return kEdge ? if_less(lane_numbers(), to, v, 0.0f) : v; }

  // Saves one float for each element, in the tile's scratch. kept() reads it back.
  KS_INLINE void keep(Vec v) const { store(scratch + slot * kKeptColumns + column, v); }
  KS_INLINE Vec kept() const { return load(scratch + slot * kKeptColumns + column); }
  // Adds `v` to this column's sum over the thread's rows. Call it in a reduction, and not together
  // with keep(), whose scratch it uses.
  KS_INLINE void add_to_column(Vec v) const {
    store(scratch + column, load(scratch + column) + once(v, 0.0f));
  }

  // Prefetches this vector's place, `tiles_ahead` tiles on, while the core is busy with arithmetic.
  KS_INLINE void prefetch(Matrix<> m, int tiles_ahead) const {
    const int64_t offset = (row + tiles_ahead * kSharedTileRows) * KS_DIM1 + column;
    __builtin_prefetch((const void *)((uintptr_t)m.data + offset * sizeof(Element)), 0, 2);
  }

 private:
  // Loads this vector from the row that starts at data[start].
  KS_INLINE Vec read(const Element *data, int64_t start) const {
    constexpr bool kPays = kMissesFirstCache && kColumns % kWidth != 0;
    if (!kPays || walk == Walk::kNone) return load(data + start + column, mask);
    return load_by_lines(data + start + column, data + start + origin);
  }
};

// The number of columns from p to the next address that is aligned to a register's elements.
KS_INLINE int64_t columns_to_boundary(const Element *p) {
  return -((uintptr_t)p / sizeof(Element)) % kPartLanes;
}

// Calls visit(column) for vectors that cover [begin, end), a run of at least kWidth. All but the
// first and the last are aligned in `row`: a store across two cache lines costs as much as two.
template <class Visit>
KS_INLINE void cover(const Element *row, int64_t begin, int64_t end, Visit visit) {
  int64_t column = begin + columns_to_boundary(row + begin);
  if (column != begin) visit(begin);
  KS_ROLLED for (; column + 2 * kWidth < end; column += 2 * kWidth) {
    visit(column), visit(column + kWidth);
  }
  if (column + kWidth < end) visit(column);
  visit(end - kWidth);
}

// Up to kRows rows. If kCausal, row r ends after column r % kColumns, and the rest is written as 0.
template <bool kCausal>
struct SharedTile {
  static constexpr int kRows = kSharedTileRows;

  static constexpr int64_t kScratchFloats = kRows * kKeptColumns, kColumnFloats = kKeptColumns;
  static constexpr int64_t kWhole = kColumns / kWidth;
  static constexpr int64_t kLastColumn = greater<int64_t>(kColumns - kWidth, 0);
  static constexpr Mask kMask = first_lanes(lesser<int64_t>(kColumns, kWidth));
  // Whether stores are aligned. One shift cannot align two halves that are written together.
  static constexpr bool kAligns = kIsLongRow && (kColumns == KS_DIM1 || kStreamsParts);
  static constexpr bool kOverlaps = !kCausal && !kWritesApart;  // allows write_and_reduce()

  int64_t first;
  int rows;
  float *scratch;
  Stream *stream;

  KS_INLINE float &kept(int slot, int64_t column) const {
    return scratch[slot * kKeptColumns + column];
  }
  static KS_INLINE Vec column_sums(const float *scratch, int64_t column, Mask mask) {
    return load(scratch + column, mask);
  }

  // Lane l of each total belongs to row l of the tile.
  template <class T, class Term>
  KS_INLINE T reduce(Term term) const {
    constexpr Walk kWalk = kWritesApart ? Walk::kReading : Walk::kNone;
    return fold_rows<T>([&](int slot) { return reduce_row<T>(slot, term, kWalk, [](int64_t) {}); });
  }

  template <class Write>
  KS_INLINE void write(Matrix<> y, Write write) const {
    each_slot([&](int slot) KS_INLINED {
      if constexpr (kStream && kStagesRows) stream->reach(row_of(y, slot));
      if constexpr (kWritesApart) {
        KS_UNROLL for (int part = 0; part < KS_DIM1 / kColumns; ++part) {
          const int64_t shift = write_head(slot, part, y, write);
          KS_ROLLED for (int64_t i = 0; i < kWhole - 1; ++i) {
            write(at(slot, i * kWidth + shift, Walk::kWriting, shift, part));
          }
          write_tail(slot, part, shift, write);
        }
      } else {
        write_row(slot, y, write);
      }
    });
  }

  // Writes this tile while it reduces the next, so that memory is read and written at once. Both
  // tiles must have kRows rows.
  template <class T, class Write, class Term>
  KS_INLINE T write_and_reduce(Matrix<> y, Write write, SharedTile next, Term term) const {
    next.rows = kRows;
    return next.fold_rows<T>([&](int slot) {
      const int64_t shift = write_head(slot, /*part=*/0, y, write);
      const T totals = next.reduce_row<T>(slot, term, Walk::kReading, [&](int64_t column) {
        write(at(slot, column + shift, Walk::kWriting, shift));
      });
      write_tail(slot, /*part=*/0, shift, write);
      return totals;
    });
  }

 private:
  KS_INLINE int64_t length(int slot) const {
    return kCausal ? (uint64_t)(first + slot) % kColumns + 1 : kColumns;
  }
  KS_INLINE Element *row_of(Matrix<> m, int slot) const {
    return m.data + (first + slot) * KS_DIM1;
  }

  KS_INLINE SharedAt<> at(int slot, int64_t column, Walk walk = Walk::kNone, int64_t origin = 0,
                          int part = 0) const {
    if (!kWalksLines) walk = Walk::kNone;
    return {stream, first + slot, column, slot, scratch, kMask, 0, kWidth, walk, origin, part};
  }
  // The vector that ends a row of `length`.
  KS_INLINE SharedAt<true> edge(int slot, int64_t length) const {
    const int64_t seen = (uint64_t)(length - 1) / kWidth * kWidth;
    const int64_t column = lesser(seen, kLastColumn);
    return {stream,
            first + slot,
            column,
            slot,
            scratch,
            kMask,
            int(seen - column),
            int(length - column)};
  }

  // Rows of a vector or two are unrolled, which keeps their totals in registers.
  template <class Visit>
  KS_INLINE void each_slot(Visit visit) const {
    if constexpr (kRows == 1 || kColumns <= 2 * kWidth) {
      KS_UNROLL for (int slot = 0; slot < kRows; ++slot) {
        if (slot == 0 || __builtin_expect(slot < rows, 1)) visit(slot);
      }
    } else {
      KS_ROLLED for (int slot = 0; slot < rows; ++slot) visit(slot);
    }
  }

  template <class T, class Row>
  KS_INLINE T fold_rows(Row row) const {
    T totals[kRows], folded;
    each_slot([&](int slot) { totals[slot] = row(slot); });
    KS_UNROLL for (int i = 0; i < T::kSize; ++i) {
      folded[i] = fold<typename T::Op, kRows>([&](int slot) { return totals[slot][i]; });
    }
    return folded;
  }

  // Reduces one row, and calls beside(column) at each whole vector but the last.
  template <class T, class Term, class Beside>
  KS_INLINE T reduce_row(int slot, Term term, Walk walk, Beside beside) const {
    const int64_t columns = length(slot);
    const int64_t steps =
        kCausal ? (uint64_t)(columns - 1) / kWidth : greater<int64_t>(kWhole - 1, 0);
    T totals = accumulate<T, kWhole>(steps, [&](int64_t i, T &chain) {
      term(at(slot, i * kWidth, walk), chain);
      beside(i * kWidth);
    });
    if (!kCausal && kWhole) term(at(slot, steps * kWidth), totals);
    if (kCausal || kColumns % kWidth) {
      const SharedAt<true> last = edge(slot, columns);
      T with_edge = totals;
      term(last, with_edge);
      KS_UNROLL for (int i = 0; i < T::kSize; ++i) {
        if (kCausal || !kWhole)
          with_edge[i] = if_less(lane_numbers(), last.to, with_edge[i], totals[i]);
        totals[i] = if_less(lane_numbers(), last.from, totals[i], with_edge[i]);
      }
    }
    return totals;
  }

  // A row, or one half of it, is written as a head, kWhole - 1 aligned vectors and a tail: one more
  // aligned vector might pass its end. This writes the head, and returns the first aligned column.
  template <class Write>
  KS_INLINE int64_t write_head(int slot, int part, Matrix<> y, const Write &write) const {
    const Element *row = row_of(y, slot) + part * kColumns;
    const int64_t shift = kAligns ? columns_to_boundary(row) : 0;
    if (shift) write(at(slot, 0, Walk::kNone, 0, part));
    if constexpr (kStream && kWalksLines) {
      stream->bypass(row + shift, row + shift + (kWhole - 1) * kWidth);
    }
    return shift;
  }

  template <class Write>
  KS_INLINE void write_tail(int slot, int part, int64_t shift, const Write &write) const {
    const int64_t rest = (kWhole - 1) * kWidth + shift;
    if (kWhole && rest < kLastColumn) write(at(slot, rest, Walk::kNone, 0, part));
    write(at(slot, kLastColumn, Walk::kNone, 0, part));
  }

  template <class Write>
  KS_INLINE void write_row(int slot, Matrix<> y, Write write) const {
    const int64_t columns = length(slot);
    const auto span = [&](int64_t begin, int64_t end, auto visit) KS_INLINED {
      if (kAligns && end - begin >= kWidth) return cover(row_of(y, slot), begin, end, visit);
      repeat<kWhole>(0, (uint64_t)(end - begin - 1) / kWidth,
                     [&](int64_t i) KS_INLINED { visit(begin + i * kWidth); });
      visit(greater<int64_t>(end - kWidth, 0));
    };
    if constexpr (kCausal) {
      // Zeros come first, since their last vector may reach back over visible columns.
      const SharedAt<true> last = edge(slot, columns);
      const int64_t hidden = last.column + kWidth;
      if (hidden < kColumns) span(hidden, kColumns, [&](int64_t c) { at(slot, c).write(y, 0.0f); });
      if (last.column) span(0, last.column, [&](int64_t c) { write(at(slot, c)); });
      write(last);
    } else {
      span(0, kColumns, [&](int64_t c) KS_INLINED { write(at(slot, c)); });
    }
  }
};

}  // namespace
