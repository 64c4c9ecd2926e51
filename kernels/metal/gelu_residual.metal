#include "elementwise.h"
#include "gelu.h"

const Span span = span_of<N_PER>(thread_position_in_grid.x, size_t(x_shape[0]) * x_shape[1]);
const Floats<N_PER> xs = load<N_PER>(x, span), us = load<N_PER>(u, span);
Floats<N_PER> result;
for (int i = 0; i < N_PER; ++i) result.at[i] = gelu<FAST>(xs.at[i]) + us.at[i];
store(out, span, result);
