// NEON, and plain C++ for a machine with none of AVX2, AVX-512 and NEON. Included by registers.h.
#pragma once

#ifdef KS_NEON
#include <arm_neon.h>
#endif

namespace {

constexpr bool kMaskedLoads = false, kMaskedMoves = false, kGathers = false, kScatters = false;

// No non-temporal store is used here, so `stream: true` only costs a copy.
KS_INLINE void stream_line(float *to, const float *from) { __builtin_memcpy(to, from, 64); }
KS_INLINE void finish_streaming() {}

#ifdef KS_NEON

KS_INLINE Reg fma(Reg a, Reg b, Reg c) { return vfmaq_f32(c, a, b); }
KS_INLINE Reg sqrt(Reg a) { return vsqrtq_f32(a); }
KS_INLINE Reg max(Reg a, Reg b) { return vmaxq_f32(a, b); }
KS_INLINE Reg min(Reg a, Reg b) { return vminq_f32(a, b); }

KS_INLINE Reg widen(HalfReg h, Float16) {
  return vcvt_f32_f16(vreinterpret_f16_u16(vget_low_u16(h)));
}
KS_INLINE Reg widen(HalfReg h, BFloat16) { return (Reg)vshll_n_u16(vget_low_u16(h), 16); }
KS_INLINE HalfReg narrow(Reg v, Float16) {
  return vcombine_u16(vreinterpret_u16_f16(vcvt_f16_f32(v)), vdup_n_u16(0));
}
KS_INLINE HalfReg narrow(Reg v, BFloat16) {
  return vcombine_u16(vshrn_n_u32(round_to_bfloat16(v), 16), vdup_n_u16(0));
}

#else

template <class R, class Lane>
KS_INLINE R by_lane(Lane lane) {
  return R{lane(0), lane(1), lane(2), lane(3)};
}

// Unfused, which costs a rounding but no call to the library.
KS_INLINE Reg fma(Reg a, Reg b, Reg c) { return a * b + c; }
KS_INLINE Reg sqrt(Reg a) {
  return by_lane<Reg>([&](int l) { return __builtin_sqrtf(a[l]); });
}
KS_INLINE Reg max(Reg a, Reg b) { return a > b ? a : b; }
KS_INLINE Reg min(Reg a, Reg b) { return a < b ? a : b; }

KS_INLINE Reg widen(HalfReg h, BFloat16) { return (Reg)(BitsReg{h[0], h[1], h[2], h[3]} << 16); }
KS_INLINE HalfReg narrow(Reg v, BFloat16) {
  return by_lane<HalfReg>([&](int l) { return uint16_t(round_to_bfloat16(v)[l] >> 16); });
}
#if KS_DTYPE == KS_FLOAT16
KS_INLINE Reg widen(HalfReg h, Float16) {
  return by_lane<Reg>([&](int l) { return float(__builtin_bit_cast(_Float16, uint16_t{h[l]})); });
}
KS_INLINE HalfReg narrow(Reg v, Float16) {
  return by_lane<HalfReg>([&](int l) { return __builtin_bit_cast(uint16_t, _Float16(v[l])); });
}
#endif

#endif

}  // namespace
