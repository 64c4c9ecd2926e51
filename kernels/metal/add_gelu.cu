#include "elementwise.cuh"

// Unlike Metal, CUDA launches only whole blocks, so the last block can have idle threads.
const long long size = (long long)x_shape[0] * x_shape[1];
const long long first = ((long long)blockIdx.x * blockDim.x + threadIdx.x) * N_PER;
if (first + N_PER <= size && ks::is_aligned<N_PER>(x) && ks::is_aligned<N_PER>(y) &&
    ks::is_aligned<N_PER>(out)) {
  const auto xs = ks::load<N_PER>(x + first);
  const auto ys = ks::load<N_PER>(y + first);
  ks::Pack<T, N_PER> result;
#pragma unroll
  for (int i = 0; i < N_PER; ++i)
    result.at[i] = T(ks::gelu<FAST>(float(xs.at[i]) + float(ys.at[i])));
  *reinterpret_cast<ks::Pack<T, N_PER> *>(out + first) = result;
} else {
  for (long long i = first; i < first + N_PER && i < size; ++i) {
    out[i] = T(ks::gelu<FAST>(float(x[i]) + float(y[i])));
  }
}
