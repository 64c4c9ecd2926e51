// Metal's mathematical functions, computed with the host's own.
#pragma once

#include "metal_vectors.h"

#define M_E_F 2.718281828f
#define M_LOG2E_F 1.442695041f
#define M_LN2_F 0.693147181f
#define M_PI_F 3.141592654f
#define M_PI_2_F 1.570796327f
#define M_1_PI_F 0.318309886f
#define M_2_PI_F 0.636619772f
#define M_2_SQRTPI_F 1.128379167f
#define M_SQRT2_F 1.414213562f
#define M_SQRT1_2_F 0.707106781f

// Each macro defines a function of floats, with overloads for the 16-bit types and for vectors.
#define SIM_UNARY(name, value)                              \
  inline float name(float a) { return value; }              \
  inline half name(half a) { return half(name(float(a))); } \
  template <typename F>                                     \
  sim::Narrow<F> name(sim::Narrow<F> a) {                   \
    return sim::Narrow<F>(name(float(a)));                  \
  }                                                         \
  template <typename T, int N>                              \
  vec<T, N> name(vec<T, N> a) {                             \
    for (int i = 0; i < N; ++i) a[i] = name(a[i]);          \
    return a;                                               \
  }
#define SIM_BINARY(name, value)                                               \
  inline float name(float a, float b) { return value; }                       \
  inline half name(half a, half b) { return half(name(float(a), float(b))); } \
  template <typename F>                                                       \
  sim::Narrow<F> name(sim::Narrow<F> a, sim::Narrow<F> b) {                   \
    return sim::Narrow<F>(name(float(a), float(b)));                          \
  }                                                                           \
  template <typename T, int N>                                                \
  vec<T, N> name(vec<T, N> a, sim::undeduced<vec<T, N>> b) {                  \
    for (int i = 0; i < N; ++i) a[i] = name(a[i], b[i]);                      \
    return a;                                                                 \
  }
#define SIM_HOST(name) SIM_UNARY(name, __builtin_##name##f(a))

// clang-format off
#define SIM_SAME_IN_EVERY_MODE                                                                \
  SIM_HOST(sqrt) SIM_HOST(exp2) SIM_HOST(log) SIM_HOST(log2) SIM_HOST(log10) SIM_HOST(sin)    \
  SIM_HOST(cos) SIM_HOST(tan) SIM_HOST(asin) SIM_HOST(acos) SIM_HOST(atan) SIM_HOST(sinh)     \
  SIM_HOST(cosh) SIM_HOST(floor) SIM_HOST(ceil) SIM_HOST(round) SIM_HOST(rint)                \
  SIM_HOST(trunc) SIM_HOST(fabs)                                                              \
  SIM_UNARY(abs, __builtin_fabsf(a))                                                          \
  SIM_UNARY(rsqrt, 1 / __builtin_sqrtf(a))                                                    \
  SIM_BINARY(max, b > a || a != a ? b : a)                                                    \
  SIM_BINARY(min, b < a || a != a ? b : a)                                                    \
  SIM_BINARY(fmax, max(a, b))                                                                 \
  SIM_BINARY(fmin, min(a, b))                                                                 \
  SIM_BINARY(pow, __builtin_powf(a, b))                                                       \
  SIM_BINARY(powr, a < 0 ? NAN : pow(a, b))                                                   \
  SIM_BINARY(fmod, __builtin_fmodf(a, b))                                                     \
  SIM_BINARY(atan2, __builtin_atan2f(a, b))                                                   \
  SIM_BINARY(copysign, __builtin_copysignf(a, b))                                             \
  SIM_BINARY(divide, a / b)
// clang-format on

#define SIM_INTEGER(T)                                \
  constexpr T max(T a, T b) { return a < b ? b : a; } \
  constexpr T min(T a, T b) { return b < a ? b : a; } \
  constexpr T abs(T a) { return a > 0 ? a : -a; }

namespace metal {

SIM_INTEGER(short)
SIM_INTEGER(ushort)
SIM_INTEGER(int)
SIM_INTEGER(uint)
SIM_INTEGER(long)
SIM_INTEGER(ulong)
SIM_SAME_IN_EVERY_MODE
SIM_HOST(exp)
SIM_HOST(tanh)
SIM_UNARY(sign, a > 0 ? 1.0f : a < 0 ? -1.0f : 0.0f)
SIM_BINARY(step, b < a ? 0.0f : 1.0f)
SIM_UNARY(saturate, min(max(a, 0.0f), 1.0f))

inline bool isnan(float a) { return __builtin_isnan(a); }
inline bool isinf(float a) { return __builtin_isinf(a); }
inline bool isfinite(float a) { return __builtin_isfinite(a); }
inline uint popcount(uint a) { return __builtin_popcount(a); }
inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }

template <typename T, enable_if_t<sizeof(T) == 2, int> = 0>
T fma(T a, T b, T c) {
  return T(fma(float(a), float(b), float(c)));
}

template <typename T, int N>
vec<T, N> fma(vec<T, N> a, sim::undeduced<vec<T, N>> b, sim::undeduced<vec<T, N>> c) {
  for (int i = 0; i < N; ++i) a[i] = fma(a[i], b[i], c[i]);
  return a;
}

template <typename T>
T mix(T a, sim::undeduced<T> b, sim::undeduced<T> share) {
  return a + (b - a) * share;
}

template <typename T>
T clamp(T a, sim::undeduced<T> low, sim::undeduced<T> high) {
  return min(max(a, low), high);
}

namespace precise = ::metal;

namespace fast {
SIM_SAME_IN_EVERY_MODE
// As in Metal's fast mode, exp loses accuracy as |a| grows, and tanh is NaN past 44.
SIM_UNARY(exp, __builtin_exp2f(a *M_LOG2E_F))
SIM_UNARY(tanh, (exp(2 * a) - 1) / (exp(2 * a) + 1))
using metal::clamp;
using metal::fma;
}  // namespace fast

}  // namespace metal
