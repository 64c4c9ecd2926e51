// The loss of each row, and dx = softmax(x) - onehot(label).
#define KS_MATRICES 2
#include "cross_entropy.h"

extern "C" int64_t cross_entropy_grad_scratch_bytes(const int64_t *) { return kKeptBytes; }

extern "C" void cross_entropy_grad(void *const *buffers, const int64_t *dims) {
  const Losses losses = buffers;
  const auto subtract_one = [=](auto tile, Vec top, Vec sum, Vec scale) {
    losses.write(tile, top, sum);
    KS_ROLLED for (int slot = 0; slot < tile.rows; ++slot) {
      if (const int64_t row = tile.first + slot; losses.counts(row)) {
        float &chosen = tile.kept(slot, losses.labels[row]);
        chosen = chosen * lane_of(scale, slot) - 1;
      } else {
        for (int64_t column = 0; column < kColumns; ++column) tile.kept(slot, column) = 0;
      }
    }
  };
  // The label's element is already scaled, and is the only negative one, so it is left as it is.
  // Deferring its scaling to here would round it twice.
  const auto scaled = [](Vec kept, Vec scale) { return if_less(kept, 0.0f, kept, kept * scale); };
  softmax_rows</*kCausal=*/false>(dims[0], buffers[0], buffers[3], buffers[4], subtract_one,
                                  scaled);
}
