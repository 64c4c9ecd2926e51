// Metal's vectors of 2, 3 and 4 components, whose swizzles can be read but not assigned.
#pragma once

#include "metal_scalars.h"

namespace sim {

template <typename T, int N>
struct Components;
template <typename T>
struct Components<T, 2> {
  T x, y;
  constexpr T &operator[](int i) { return i ? y : x; }
};
template <typename T>
struct Components<T, 3> {
  T x, y, z, padding;
  constexpr T &operator[](int i) { return i == 0 ? x : i == 1 ? y : z; }
};
template <typename T>
struct Components<T, 4> {
  T x, y, z, w;
  constexpr T &operator[](int i) { return i == 0 ? x : i == 1 ? y : i == 2 ? z : w; }
};

}  // namespace sim

namespace metal {

template <typename T, int N>
struct vec : sim::Components<T, N> {
  using Base = sim::Components<T, N>;
  using Base::operator[];

  vec() = default;
  template <typename U, typename = decltype(T(U()))>
  constexpr vec(U all) : Base() {
    for (int i = 0; i < N; ++i) (*this)[i] = T(all);
  }
  template <typename... U, enable_if_t<sizeof...(U) == N, int> = 0>
  constexpr vec(U... each) : Base{T(each)...} {}
  template <typename U>
  constexpr explicit vec(const vec<U, N> &other) : Base() {
    for (int i = 0; i < N; ++i) (*this)[i] = T(other[i]);
  }

  constexpr T operator[](int i) const { return const_cast<vec &>(*this)[i]; }
  template <typename... I>
  constexpr const vec<T, sizeof...(I)> swizzle(I... i) const {
    return {(*this)[i]...};
  }
  constexpr vec operator-() const { return *this * T(-1); }

#define SIM_VECTOR_OPERATOR(Result, op)                   \
  friend constexpr Result operator op(vec a, vec b) {     \
    Result result{};                                      \
    for (int i = 0; i < N; ++i) result[i] = a[i] op b[i]; \
    return result;                                        \
  }
#define SIM_VECTOR_ARITHMETIC(op) \
  SIM_VECTOR_OPERATOR(vec, op)    \
  constexpr vec &operator op## = (vec other) { return *this = *this op other; }
#define SIM_VECTOR_COMPARISON(op) SIM_VECTOR_OPERATOR(Mask, op)
#define SIM_EACH_BITWISE(define) define(%) define(&) define(|) define(^) define(<<) define(>>)

  using Mask = vec<bool, N>;
  SIM_EACH_ARITHMETIC(SIM_VECTOR_ARITHMETIC)
  SIM_EACH_BITWISE(SIM_VECTOR_ARITHMETIC)
  SIM_EACH_COMPARISON(SIM_VECTOR_COMPARISON)
};

template <typename T, int N>
using packed_vec = vec<T, N>;

template <typename T, int N>
T dot(vec<T, N> a, vec<T, N> b) {
  T sum = a[0] * b[0];
  for (int i = 1; i < N; ++i) sum += a[i] * b[i];
  return sum;
}

template <typename T>
T select(T no, sim::undeduced<T> yes, bool which) {
  return which ? yes : no;
}

template <typename T, int N>
vec<T, N> select(vec<T, N> no, sim::undeduced<vec<T, N>> yes, vec<bool, N> which) {
  for (int i = 0; i < N; ++i) no[i] = which[i] ? yes[i] : no[i];
  return no;
}

template <int N>
bool any(vec<bool, N> mask) {
  return mask[0] || mask[1] || mask[N - 2] || mask[N - 1];
}

template <int N>
bool all(vec<bool, N> mask) {
  return mask[0] && mask[1] && mask[N - 2] && mask[N - 1];
}

}  // namespace metal

#define SIM_VECTORS(T)                          \
  typedef metal::vec<T, 2> T##2, packed_##T##2; \
  typedef metal::vec<T, 3> T##3;                \
  typedef metal::vec<T, 4> T##4, packed_##T##4;
SIM_VECTORS(bool)
SIM_VECTORS(char)
SIM_VECTORS(uchar)
SIM_VECTORS(short)
SIM_VECTORS(ushort)
SIM_VECTORS(int)
SIM_VECTORS(uint)
SIM_VECTORS(long)
SIM_VECTORS(ulong)
SIM_VECTORS(half)
SIM_VECTORS(bfloat)
SIM_VECTORS(float)
