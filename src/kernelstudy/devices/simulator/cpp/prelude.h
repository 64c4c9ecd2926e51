// Included before every kernel: Metal's library, and the common helpers from MLX's own preamble.
#pragma once

#include "metal_threads.h"

// Clang before 16 copies a struct with plain memcpy, so redirect that to the checked version.
#if defined(__clang__) && __clang_major__ < 16 && defined(__ELF__)
__asm__(".set memcpy, __tsan_memcpy; .set memset, __tsan_memset");
#endif

#define METAL_FUNC inline
#define MLX_MTL_PRAGMA_UNROLL

using namespace metal;

typedef half float16_t;
typedef bfloat bfloat16_t;

template <typename T, bool = is_integral_v<T>>
struct Limits {
  static constexpr T finite_max = numeric_limits<T>::max(), max = finite_max;
  static constexpr T finite_min = numeric_limits<T>::lowest(), min = finite_min;
};

template <typename T>
struct Limits<T, false> {
  static const T finite_max, finite_min, max, min;
};
template <typename T>
const T Limits<T, false>::finite_max = numeric_limits<T>::max();
template <typename T>
const T Limits<T, false>::finite_min = numeric_limits<T>::lowest();
template <typename T>
const T Limits<T, false>::max = T(INFINITY);
template <typename T>
const T Limits<T, false>::min = T(-INFINITY);

template <typename A, typename B>
A ceildiv(A a, B b) {
  return (a + b - 1) / b;
}

inline float log1p(float a) { return __builtin_log1pf(a); }

// Where the element with this row-major index lies in a strided array.
template <typename Index = int64_t>
Index elem_to_loc(Index index, sim::constant_pointer<int> shape,
                  sim::constant_pointer<int64_t> strides, int axes) {
  if (!axes--) return 0;
  const Index outer = elem_to_loc<Index>(index / shape[axes], shape, strides, axes);
  return outer + index % shape[axes] * Index(strides[axes]);
}
