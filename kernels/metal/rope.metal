#include "elementwise.h"

const size_t pairs = x_shape[1] / 2;
const size_t angles = thread_position_in_grid.y * pairs, first = 2 * angles, second = first + pairs;
const Span span = span_of<N_PER>(thread_position_in_grid.x, pairs);
const Floats<N_PER> a = load<N_PER>(x + first, span), b = load<N_PER>(x + second, span);
const Floats<N_PER> c = load<N_PER>(cosines + angles, span), s = load<N_PER>(sines + angles, span);
Floats<N_PER> new_a, new_b;
for (int i = 0; i < N_PER; ++i) {
  new_a.at[i] = a.at[i] * c.at[i] - b.at[i] * s.at[i];
  new_b.at[i] = a.at[i] * s.at[i] + b.at[i] * c.at[i];
}
store(out + first, span, new_a);
store(out + second, span, new_b);
