// One machine register of floats, and the few operations that differ between instruction sets.
#pragma once

#include "settings.h"

namespace {

// A Vec of 2 lanes uses half of the narrowest register. One wider than the machine's uses several.
constexpr int kRegLanes = lesser(greater(kWidth, 4), kMachineLanes);
typedef float Reg __attribute__((vector_size(4 * kRegLanes)));
typedef int32_t IntReg __attribute__((vector_size(4 * kRegLanes)));
typedef uint32_t BitsReg __attribute__((vector_size(4 * kRegLanes)));
typedef uint16_t HalfReg __attribute__((vector_size(2 * greater(kRegLanes, 8))));

using Mask = uint32_t;  // bit l is set where lane l is active
constexpr Mask first_lanes(int64_t count) { return (Mask{1} << count) - 1; }

// Rounds to nearest even, and leaves each bfloat16 in the upper half of its lane. Rounding a NaN
// cannot carry into the sign: one made by the hardware or read from a bfloat16 has a zero lower
// half.
KS_INLINE BitsReg round_to_bfloat16(Reg v) {
  const BitsReg bits = (BitsReg)v;
  return bits + 0x7fff + ((bits >> 16) & 1);
}

// Keeps a loaded value in a register. GCC may otherwise read it from memory for each use.
KS_INLINE Reg in_register(Reg a) {
#if defined(KS_AVX512) || defined(KS_AVX2)
  asm("" : "+v"(a));
#endif
  return a;
}

}  // namespace

#if defined(KS_AVX512) || defined(KS_AVX2)
#include "registers_x86.h"
#else
#include "registers_neon.h"
#endif
