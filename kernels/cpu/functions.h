// exp, and the activations that are computed from it.
#pragma once

#include "vec.h"

namespace {

// exp(x) = mantissa * power. Below about -87.7 the power is exactly 0, and above 88.4 infinite.
struct Exponential {
  Vec mantissa, power;
};

// exp(x) as a mantissa and a power of two, for x in [-88, 89]. A NaN gives a NaN mantissa.
KS_INLINE Exponential split_exp(Vec x) {
  // Adding 1.5 * 2^23 rounds to a whole n, and leaves n + 127, its exponent field, in the low bits.
  constexpr float kRounder = 12582912.0f + 127;
  const Vec biased = fma(x, 1.44269504f, kRounder);
  // One float is enough for ln 2: its error moves the result less than rounding x does.
  const Vec r = fma(biased - kRounder, -0.693147181f, x);
  // The minimax polynomial of exp on |r| <= ln(2)/2 that is exact at 0.
  Vec p = fma(r, 0.00829030946f, 0.0418979637f);
  p = fma(p, r, 0.166676357f);
  p = fma(p, r, 0.499991506f);
  p = fma(p, r, 0.999999702f);
  return {fma(p, r, 1.0f), low_bits_as_exponent(biased)};
}

// exp(x) for x <= 0, which is all that a softmax needs. exp(0) is exactly 1, and exp(-inf) is 0.
KS_INLINE Vec exp_nonpositive(Vec x) {
  const Exponential e = split_exp(max(-88.0f, x));
  return e.mantissa * e.power;
}

// a / (1 + exp(t)), which is a * sigmoid(-t).
KS_INLINE Vec over_one_plus_exp(Vec a, Vec t) {
  const Exponential e = split_exp(min(89.0f, max(-88.0f, t)));
  return a / fma(e.mantissa, e.power, 1.0f);
}

KS_INLINE Vec silu(Vec x) { return over_one_plus_exp(x, -x); }

// (1 + tanh(u)) / 2 is sigmoid(2u), in which nothing cancels.
KS_INLINE Vec gelu(Vec z) {
  constexpr float kLinear = -2 * 0.7978845608028654, kCubic = -2 * 0.7978845608028654 * 0.044715;
  return over_one_plus_exp(z, z * fma(z * z, kCubic, kLinear));
}

}  // namespace
