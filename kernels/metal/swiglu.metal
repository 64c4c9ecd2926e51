#include "elementwise.h"

const Span span = span_of<N_PER>(thread_position_in_grid.x, size_t(x_shape[0]) * x_shape[1]);
const Floats<N_PER> xs = load<N_PER>(x, span), us = load<N_PER>(u, span);
Floats<N_PER> result;
for (int i = 0; i < N_PER; ++i) {
  // exp(-|x|) cannot overflow, so the negative tail keeps its digits.
  const float small = metal::precise::exp(-metal::abs(xs.at[i]));
  const float sigmoid = (xs.at[i] < 0.0f ? small : 1.0f) / (1.0f + small);
  result.at[i] = xs.at[i] * sigmoid * us.at[i];
}
store(out, span, result);
