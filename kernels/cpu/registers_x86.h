// AVX2 and AVX-512. Included by registers.h.
#pragma once

// Most of a build's time goes to parsing <immintrin.h>, and a sweep makes hundreds of builds. So up
// to GCC 14, include only the headers in use. They refuse to compile without that header's guard.
#if !defined(__clang__) && __GNUC__ <= 14 && !defined(_IMMINTRIN_H_INCLUDED)
// clang-format off
#define _IMMINTRIN_H_INCLUDED
#include <smmintrin.h>
#include <avxintrin.h>
#include <avx2intrin.h>
#include <fmaintrin.h>
#include <f16cintrin.h>
#ifdef KS_AVX512
#include <avx512fintrin.h>
#include <avx512vlintrin.h>
#include <avx512bwintrin.h>
#include <avx512vlbwintrin.h>
#endif
#undef _IMMINTRIN_H_INCLUDED
// clang-format on
#else
#include <immintrin.h>
#endif

// Calls the form of an intrinsic (_mm_, _mm256_ or _mm512_) for this build's register size.
#ifdef KS_AVX512
#define KS_X86(name, ...) \
  pick(KS_FORM(_mm_##name), KS_FORM(_mm256_##name), KS_FORM(_mm512_##name))(__VA_ARGS__)
#else
#define KS_X86(name, ...) pick(KS_FORM(_mm_##name), KS_FORM(_mm256_##name), 0)(__VA_ARGS__)
#endif
#define KS_FORM(intrinsic) [](auto... arguments) { return intrinsic(arguments...); }

namespace {

template <class Four, class Eight, class Sixteen>
KS_INLINE auto pick(Four four, Eight eight, Sixteen sixteen) {
  if constexpr (kRegLanes == 4) return four;
  if constexpr (kRegLanes == 8) return eight;
  if constexpr (kRegLanes == 16) return sixteen;
}

typedef long long X86Ints __attribute__((vector_size(sizeof(Reg))));
typedef long long X86Halves __attribute__((vector_size(sizeof(HalfReg))));

KS_INLINE Reg fma(Reg a, Reg b, Reg c) { return KS_X86(fmadd_ps, a, b, c); }
KS_INLINE Reg sqrt(Reg a) { return KS_X86(sqrt_ps, a); }
// max and min return NaN if `b` is NaN.
KS_INLINE Reg max(Reg a, Reg b) { return KS_X86(max_ps, a, b); }
KS_INLINE Reg min(Reg a, Reg b) { return KS_X86(min_ps, a, b); }

KS_INLINE Reg widen(HalfReg h, Float16) { return KS_X86(cvtph_ps, (X86Halves)h); }
template <class H>
KS_INLINE Reg widen(H h, BFloat16) {
  if constexpr (kRegLanes == 8 && sizeof(H) == 16) {
    // The load itself copies the 16 bytes to both 128-bit halves, which leaves one shuffle to do.
    const __m256i upper = _mm256_setr_epi16(-1, 0x0100, -1, 0x0302, -1, 0x0504, -1, 0x0706, -1,
                                            0x0908, -1, 0x0b0a, -1, 0x0d0c, -1, 0x0f0e);
    return (Reg)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256((__m128i)h), upper);
  } else {
    return (Reg)((BitsReg)KS_X86(cvtepu16_epi32, (X86Halves)h) << 16);
  }
}

// A template, as are those below, so that only this register size's branch is compiled.
template <class R>
KS_INLINE auto narrow(R v, Float16) {
  constexpr int kNearest = _MM_FROUND_TO_NEAREST_INT;
  if constexpr (sizeof(R) == 16) return (HalfReg)_mm_cvtps_ph(v, kNearest);
  if constexpr (sizeof(R) == 32) return (HalfReg)_mm256_cvtps_ph(v, kNearest);
  if constexpr (sizeof(R) == 64) return (HalfReg)_mm512_cvtps_ph(v, kNearest);
}

// Copies one cache line with non-temporal stores. Both pointers are aligned to a line.
KS_INLINE void stream_line(float *to, const float *from) {
#ifdef KS_AVX512
  _mm512_stream_ps(to, _mm512_load_ps(from));
#else
  _mm256_stream_ps(to, _mm256_load_ps(from));
  _mm256_stream_ps(to + 8, _mm256_load_ps(from + 8));
#endif
}
// Other threads may otherwise see streamed lines after the stores that follow them.
KS_INLINE void finish_streaming() { _mm_sfence(); }

#ifdef KS_AVX512

KS_INLINE HalfReg narrow(Reg v, BFloat16) {
  return (HalfReg)KS_X86(cvtepi32_epi16, (X86Ints)(round_to_bfloat16(v) >> 16));
}

constexpr bool kMaskedLoads = true, kMaskedMoves = true, kGathers = true, kScatters = true;

KS_INLINE Reg masked_load(const float *p, Mask mask) { return KS_X86(maskz_loadu_ps, mask, p); }
KS_INLINE void masked_store(float *p, Reg v, Mask mask) { KS_X86(mask_storeu_ps, p, mask, v); }

template <class Half>
KS_INLINE auto masked_load(const Half *p, Mask mask) {
  if constexpr (sizeof(*p) * kRegLanes == 32) return (HalfReg)_mm256_maskz_loadu_epi16(mask, p);
  if constexpr (sizeof(*p) * kRegLanes < 32) return (HalfReg)_mm_maskz_loadu_epi16(mask, p);
}
template <class Half, class H>
KS_INLINE void masked_store(Half *p, H h, Mask mask) {
  if constexpr (sizeof(H) == 32) _mm256_mask_storeu_epi16(p, mask, (__m256i)h);
  if constexpr (sizeof(H) == 16) _mm_mask_storeu_epi16(p, mask, (__m128i)h);
}

// Loads line[phase] to line[phase + 15], with one masked load from each of the two cache lines.
KS_INLINE __m512 join_lines(const float *line, int phase) {
  const __m512i lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
  const __mmask16 wrapped = first_lanes(phase);
  const __m512 first = _mm512_maskz_loadu_ps(~wrapped, line);
  const __m512 both = _mm512_mask_loadu_ps(first, wrapped, line + 16);
  return _mm512_permutexvar_ps(_mm512_add_epi32(lanes, _mm512_set1_epi32(phase)), both);
}

template <class I>
KS_INLINE auto masked_gather(const float *p, I index, Mask mask) {
  if constexpr (sizeof(I) == 16)
    return _mm_mmask_i32gather_ps(_mm_setzero_ps(), mask, (__m128i)index, p, 4);
  if constexpr (sizeof(I) == 32)
    return _mm256_mmask_i32gather_ps(_mm256_setzero_ps(), mask, (__m256i)index, p, 4);
  if constexpr (sizeof(I) == 64)
    return _mm512_mask_i32gather_ps(_mm512_setzero_ps(), mask, (__m512i)index, p, 4);
}
template <class I, class R>
KS_INLINE void masked_scatter(float *p, I index, R v, Mask mask) {
  if constexpr (sizeof(I) == 16) _mm_mask_i32scatter_ps(p, mask, (__m128i)index, v, 4);
  if constexpr (sizeof(I) == 32) _mm256_mask_i32scatter_ps(p, mask, (__m256i)index, v, 4);
  if constexpr (sizeof(I) == 64) _mm512_mask_i32scatter_ps(p, mask, (__m512i)index, v, 4);
}

#else

template <class R>
KS_INLINE auto narrow(R v, BFloat16) {
  const auto low = round_to_bfloat16(v) >> 16;
  if constexpr (sizeof(R) == 16) {
    return (HalfReg)_mm_packus_epi32((__m128i)R(low), (__m128i)R(low));
  } else {
    const __m256i both = (__m256i)R(low);
    return (HalfReg)_mm_packus_epi32(_mm256_castsi256_si128(both),
                                     _mm256_extracti128_si256(both, 1));
  }
}

// AVX2 has a masked store too, but on AMD cores it costs more than storing the lanes.
constexpr bool kMaskedLoads = true, kMaskedMoves = false, kGathers = true, kScatters = false;

// Moves each lane's bit of `mask` to that lane's sign bit, which is all that the hardware reads.
KS_INLINE BitsReg sign_mask(Mask mask) {
  BitsReg shift{};
  KS_UNROLL for (int lane = 0; lane < kRegLanes; ++lane) shift[lane] = 31 - lane;
  return (BitsReg{} + mask) << shift;
}

KS_INLINE Reg masked_load(const float *p, Mask mask) {
  return KS_X86(maskload_ps, p, (X86Ints)sign_mask(mask));
}

template <class I>
KS_INLINE auto masked_gather(const float *p, I index, Mask mask) {
  const I active = I{} | (IntReg)sign_mask(mask);
  if constexpr (sizeof(I) == 16)
    return _mm_mask_i32gather_ps(_mm_setzero_ps(), p, (__m128i)index, (__m128)active, 4);
  if constexpr (sizeof(I) == 32)
    return _mm256_mask_i32gather_ps(_mm256_setzero_ps(), p, (__m256i)index, (__m256)active, 4);
}

#endif

}  // namespace
