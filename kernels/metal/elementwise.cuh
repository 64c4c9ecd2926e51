// Helpers for the elementwise kernels in CUDA. MLX puts a kernel's body in its own namespace, so
// these are in `ks`, where their names cannot clash with MLX's.
namespace ks {

template <typename T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T at[N];
};

// A slice of an array can be contiguous and still start anywhere.
template <int N, typename T>
__device__ inline bool is_aligned(const T *address) {
  return reinterpret_cast<unsigned long long>(address) % alignof(Pack<T, N>) == 0;
}

template <int N, typename T>
__device__ inline Pack<T, N> load(const T *from) {
  return *reinterpret_cast<const Pack<T, N> *>(from);
}

template <bool FAST>
__device__ inline float gelu(float z) {
  const float inner = 0.7978845608f * (z + 0.044715f * z * z * z);
  // (1 + tanh(a)) / 2 is 1 / (1 + exp(-2a)). The hardware's own tanh keeps only 11 bits.
  if (FAST) return z * __fdividef(1.0f, 1.0f + __expf(-2.0f * inner));
  return 0.5f * z * (1.0f + tanhf(inner));
}

}  // namespace ks
