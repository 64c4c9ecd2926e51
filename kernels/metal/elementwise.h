// Helpers for the elementwise kernels: a thread loads N adjacent elements as floats, and stores N.
// An input's pointer type is a template parameter, as MLX passes a small input as `constant`.

// A thread's elements. Only the last thread of an array has fewer than N.
struct Span {
  size_t first;
  uint count;
};

template <int N>
struct Floats {
  float at[N];
};

template <int N>
inline Span span_of(uint index, size_t size) {
  const size_t first = size_t(index) * N;
  return Span{first, first + N <= size ? uint(N) : uint(size - first)};
}

// A full span of N has its own branch, in which the compiler can merge the accesses.
template <int N, typename Input>
inline Floats<N> load(Input from, Span span) {
  Floats<N> values;
  from += span.first;
  if (span.count == N) {
    for (uint i = 0; i < N; ++i) values.at[i] = float(from[i]);
  } else {
    for (uint i = 0; i < N; ++i) values.at[i] = i < span.count ? float(from[i]) : 0.0f;
  }
  return values;
}

template <int N, typename T>
inline void store(device T *to, Span span, Floats<N> values) {
  to += span.first;
  if (span.count == N) {
    for (uint i = 0; i < N; ++i) to[i] = T(values.at[i]);
  } else {
    for (uint i = 0; i < N; ++i) {
      if (i < span.count) to[i] = T(values.at[i]);
    }
  }
}
