// One machine register of floats, and the few operations that differ between instruction sets.
#pragma once

#include "settings.h"

namespace {

// A width of 2 uses half of the narrowest register; one above the machine's uses several.
constexpr int kRegLanes = lesser(greater(kWidth, 4), kMachineLanes);
typedef float Reg __attribute__((vector_size(4 * kRegLanes)));
typedef int32_t IntReg __attribute__((vector_size(4 * kRegLanes)));
typedef uint32_t BitsReg __attribute__((vector_size(4 * kRegLanes)));
typedef uint16_t HalfReg __attribute__((vector_size(2 * greater(kRegLanes, 8))));

using Mask = uint32_t;  // bit l is set where lane l is active
constexpr Mask first_lanes(int64_t count) { return (Mask{1} << count) - 1; }

// Rounds to nearest even, and leaves the result in the upper halves. A NaN cannot carry into
// its sign: made by the hardware or read from a bfloat16, its lower half is zero.
KS_INLINE BitsReg round_to_bfloat16(Reg v) {
  const BitsReg bits = (BitsReg)v;
  return bits + 0x7fff + ((bits >> 16) & 1);
}

// For a loaded value that is used twice. GCC may otherwise read it from memory for each use.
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
