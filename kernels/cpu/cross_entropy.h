// loss = log(sum(exp(x - max))) + max - x[label] for each row, or 0 if the label is out of range.
#pragma once

#include "softmax.h"

namespace {

struct Losses {
  Matrix<> x;
  const int64_t *labels;
  float *loss;

  KS_INLINE Losses(void *const *buffers)
      : x(buffers[0]), labels((const int64_t *)buffers[1]), loss((float *)buffers[2]) {}

  KS_INLINE bool counts(int64_t row) const { return (uint64_t)labels[row] < (uint64_t)kColumns; }

  template <class Tile>
  KS_INLINE void write(Tile tile, Vec top, Vec sum) const {
    KS_ROLLED for (int slot = 0; slot < tile.rows; ++slot) {
      const int64_t row = tile.first + slot;
      if (counts(row)) {
        const float chosen = lane_of(broadcast(x.data + row * kColumns + labels[row]), 0);
        loss[row] = lane_of(top, slot) - chosen + __builtin_logf(lane_of(sum, slot));
      } else {
        loss[row] = 0;
      }
    }
  }
};

}  // namespace
