// Metal's scalar types, and pointers into the `constant` address space.
#pragma once

#include "runtime.h"

typedef unsigned char uchar, uint8_t;
typedef unsigned short ushort, uint16_t;
typedef unsigned int uint, uint32_t;
typedef unsigned long ulong, uint64_t, size_t, uintptr_t;
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t, ptrdiff_t;

namespace metal {

template <bool, typename T = void>
struct enable_if {};
template <typename T>
struct enable_if<true, T> {
  using type = T;
};
template <bool B, typename T = void>
using enable_if_t = typename enable_if<B, T>::type;

template <bool, typename Yes, typename No>
struct conditional : enable_if<true, No> {};
template <typename Yes, typename No>
struct conditional<true, Yes, No> : enable_if<true, Yes> {};
template <bool B, typename Yes, typename No>
using conditional_t = typename conditional<B, Yes, No>::type;

template <typename A, typename B>
constexpr bool is_same_v = __is_same(A, B);
template <typename A, typename B>
struct is_same {
  static constexpr bool value = is_same_v<A, B>;
};

template <typename T>
constexpr bool is_integral_v =
    is_same_v<T, bool> || is_same_v<T, char> || is_same_v<T, int8_t> || is_same_v<T, uchar> ||
    is_same_v<T, short> || is_same_v<T, ushort> || is_same_v<T, int> || is_same_v<T, uint> ||
    is_same_v<T, long> || is_same_v<T, ulong>;

}  // namespace metal

template <typename To, typename From>
constexpr To as_type(From value) {
  return __builtin_bit_cast(To, value);
}

namespace sim {

using metal::enable_if_t;
using metal::is_integral_v;
using metal::is_same_v;

template <typename T>
using undeduced = enable_if_t<sizeof(T) != 0, T>;

struct HalfFormat {
  static constexpr bool kConvertsFromFloat = true;

  static constexpr float decode(ushort bits) {
    const uint rest = bits & 0x7fff;
    const float size = rest >= 0x7c00  ? as_type<float>(rest << 13 | 0x7f800000)
                       : rest >= 0x400 ? as_type<float>((rest << 13) + (112u << 23))
                                       : rest / 16777216.0f;
    return bits >> 15 ? -size : size;
  }

  static constexpr ushort encode(float value) {
    const uint sign = as_type<uint>(value) >> 16 & 0x8000, rest = as_type<uint>(value) & 0x7fffffff;
    if (rest > 0x7f800000) return sign | 0x7e00;
    if (rest >= 0x477ff000) return sign | 0x7c00;
    // A float's ulp at 0.5 is 2^-24, the step of a subnormal half, so adding 0.5 rounds to it.
    if (rest < 0x38800000) return sign | (as_type<uint>(as_type<float>(rest) + 0.5f) & 0x7ff);
    return sign | (rest - (112u << 23) + 0xfff + (rest >> 13 & 1)) >> 13;
  }
};

struct BfloatFormat {
  static constexpr bool kConvertsFromFloat = false;  // Metal requires an explicit cast

  static constexpr float decode(ushort bits) { return as_type<float>(uint(bits) << 16); }

  static constexpr ushort encode(float value) {
    const uint bits = as_type<uint>(value);
    return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
};

// A 16-bit float. As in Metal, each operation rounds to 16 bits, unless one operand is a float.
template <typename Format>
struct Narrow {
  ushort bits;

  template <typename U>
  static constexpr bool kImplicit =
      is_integral_v<U> || (is_same_v<U, float> && Format::kConvertsFromFloat);

  Narrow() = default;
  template <typename U, enable_if_t<kImplicit<U>, int> = 0>
  constexpr Narrow(U value) : bits(Format::encode(float(value))) {}
  template <typename U, enable_if_t<!kImplicit<U>, int> = 0, typename = decltype(float(U()))>
  constexpr explicit Narrow(U value) : bits(Format::encode(float(value))) {}

  template <typename U, enable_if_t<is_same_v<U, float>, int> = 0>
  constexpr operator U() const {
    return Format::decode(bits);
  }
  template <typename U, enable_if_t<is_integral_v<U>, long> = 0>
  constexpr explicit operator U() const {
    return U(Format::decode(bits));
  }
  constexpr Narrow operator-() const { return Narrow(-float(*this)); }
};

template <typename A, typename B, typename = void>
struct Promoted {};
template <typename F>
struct Promoted<Narrow<F>, Narrow<F>> : metal::enable_if<true, Narrow<F>> {};
template <typename F, typename U>
struct Promoted<Narrow<F>, U, enable_if_t<is_integral_v<U> || is_same_v<U, float>>>
    : metal::conditional<is_integral_v<U>, Narrow<F>, float> {};
template <typename U, typename F>
struct Promoted<U, Narrow<F>, enable_if_t<is_integral_v<U> || is_same_v<U, float>>>
    : Promoted<Narrow<F>, U> {};

#define SIM_ARITHMETIC(op)                                                      \
  template <typename A, typename B, typename R = typename Promoted<A, B>::type> \
  constexpr R operator op(A a, B b) {                                           \
    return R(float(R(a)) op float(R(b)));                                       \
  }                                                                             \
  template <typename A, typename B, typename = typename Promoted<A, B>::type>   \
  constexpr A &operator op## = (A & a, B b) {                                   \
    return a = A(a op b);                                                       \
  }
#define SIM_COMPARISON(op)                                                      \
  template <typename A, typename B, typename R = typename Promoted<A, B>::type> \
  constexpr bool operator op(A a, B b) {                                        \
    return float(R(a)) op float(R(b));                                          \
  }
#define SIM_EACH_ARITHMETIC(define) define(+) define(-) define(*) define(/)
#define SIM_EACH_COMPARISON(define) define(==) define(!=) define(<) define(<=) define(>) define(>=)

SIM_EACH_ARITHMETIC(SIM_ARITHMETIC)
SIM_EACH_COMPARISON(SIM_COMPARISON)

// `constant T*`. As in Metal, it cannot convert to `device T*`, which translates to a plain
// pointer.
template <typename T>
class constant_pointer {
 public:
  constant_pointer() = default;
  constant_pointer(const T *address) : address_(address) { expect_constant(address); }
  template <typename U>
  explicit constant_pointer(constant_pointer<U> other) : address_((const T *)&*other) {}

  const T &operator*() const { return *address_; }
  const T *operator->() const { return address_; }
  const T &operator[](long i) const { return address_[i]; }
  constant_pointer operator+(long i) const { return constant_pointer(*this) += i; }
  constant_pointer operator-(long i) const { return *this + -i; }
  constant_pointer &operator+=(long i) { return address_ += i, *this; }
  constant_pointer &operator-=(long i) { return *this += -i; }
  constant_pointer &operator++() { return *this += 1; }
  constant_pointer operator++(int) { return ++*this - 1; }

 private:
  const T *address_;
};

}  // namespace sim

// Prefer the compiler's _Float16: `c ? half : float` is valid Metal, but ambiguous with a class.
#if defined(__FLT16_MAX__) && (defined(__clang__) || defined(__x86_64__) || __GNUC__ >= 13)
__extension__ typedef _Float16 half;
#else
typedef sim::Narrow<sim::HalfFormat> half;
#endif
typedef sim::Narrow<sim::BfloatFormat> bfloat;

#define INFINITY __builtin_inff()
#define HUGE_VALF INFINITY
#define NAN __builtin_nanf("")
#define FLT_MAX __FLT_MAX__
#define FLT_MIN __FLT_MIN__
#define FLT_EPSILON __FLT_EPSILON__
#define MAXFLOAT FLT_MAX
#define HALF_MAX half(65504.0f)
#define INT_MAX __INT_MAX__
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX (~0u)

namespace metal {

template <typename T>
struct numeric_limits {
  static constexpr T max() { return T(~0ul >> (64 - 8 * sizeof(T) + (T(-1) < 0))); }
  static constexpr T min() { return T(-1) < 0 ? T(-max() - 1) : T(0); }
  static constexpr T lowest() { return min(); }
};

#define SIM_LIMITS(T, largest, smallest, step)            \
  template <>                                             \
  struct numeric_limits<T> {                              \
    static constexpr T max() { return T(largest); }       \
    static constexpr T lowest() { return T(-largest); }   \
    static constexpr T min() { return T(smallest); }      \
    static constexpr T epsilon() { return T(step); }      \
    static constexpr T infinity() { return T(INFINITY); } \
    static constexpr T quiet_NaN() { return T(NAN); }     \
  };
SIM_LIMITS(float, FLT_MAX, FLT_MIN, FLT_EPSILON)
SIM_LIMITS(half, 65504.0f, 1.0f / 16384, 1.0f / 1024)
SIM_LIMITS(bfloat, 3.38953139e38f, FLT_MIN, 1.0f / 128)

}  // namespace metal
