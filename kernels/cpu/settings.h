// The build's macros as checked constants, and the defaults for the params that a study omits. No
// default depends on another param, so setting one changes one thing.
#pragma once

#include <stdint.h>

#if !defined(KS_DTYPE) || !defined(KS_THREADS) || !defined(KS_DIM0) || !defined(KS_DIM1)
#error "define KS_DTYPE, KS_THREADS, KS_DIM0 and KS_DIM1"
#endif

#ifndef KS_ARG_EPS  // a study's `scalars` may set it
#define KS_ARG_EPS 1e-5
#endif

#define KS_INLINE inline __attribute__((always_inline))
// Forces a lambda inline: GCC 12's `flatten` can miss one whose vectors make a large stack frame.
#define KS_INLINED __attribute__((always_inline))
#define KS_UNROLL _Pragma("GCC unroll 16")
#define KS_ROLLED _Pragma("GCC unroll 1")
#define KS_QUOTE(...) #__VA_ARGS__
#define KS_TEXT(...) KS_QUOTE(__VA_ARGS__)

// Internal linkage throughout: two variants in one process must share nothing.
namespace {

template <class T>
constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}
template <class T>
constexpr T greater(T a, T b) {
  return a < b ? b : a;
}
constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// The largest power of two that is at most `n`, clamped to the powers of two `least` and `most`.
constexpr int power_of_two(int64_t n, int least, int most) {
  return most <= n || most <= least ? most : power_of_two(n, least, most / 2);
}

// Params are read as text, so that any bad value fails that param's own static_assert.
constexpr bool same(const char *a, const char *b) {
  return *a == *b && (!*a || same(a + 1, b + 1));
}
constexpr int64_t number(const char *text, int64_t before = 0) {
  if (*text < '0' || *text > '9' || before > INT32_MAX) return -1;
  return text[1] ? number(text + 1, 10 * (before + *text - '0')) : before + *text - '0';
}

struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};
#if KS_DTYPE == KS_FLOAT32
using Element = float;
#elif KS_DTYPE == KS_FLOAT16
using Element = Float16;
#elif KS_DTYPE == KS_BFLOAT16
using Element = BFloat16;
#else
#error "KS_DTYPE must be KS_FLOAT32, KS_FLOAT16 or KS_BFLOAT16"
#endif

#if defined(__AVX512F__) && defined(__AVX512VL__) && defined(__AVX512BW__)
#define KS_AVX512 1
constexpr int kMachineLanes = 16, kMachineRegisters = 32;
#elif defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#define KS_AVX2 1
constexpr int kMachineLanes = 8, kMachineRegisters = 16;
#elif defined(__aarch64__)
#define KS_NEON 1
constexpr int kMachineLanes = 4, kMachineRegisters = 32;
#else
constexpr int kMachineLanes = 4, kMachineRegisters = 16;
#endif

#ifdef KS_DIM6
// Attention's rows are the queries that share a key head, and its columns the head's width.
constexpr int64_t kColumns = KS_DIM5, kOutputColumns = KS_DIM6;
constexpr int64_t kGroupRows = int64_t{KS_DIM1} / KS_DIM2 * KS_DIM3;
constexpr bool kPrefersRowPerLane = 2 * kGroupRows > kMachineLanes;
constexpr int kDefaultWidth =
    kPrefersRowPerLane ? kMachineLanes
                       : power_of_two(lesser(kColumns, kOutputColumns), 4, kMachineLanes);
#else
// Before including this, an operator defines KS_ROW_PARTS if it walks that many parts of a row
// together (rope's two halves), or KS_ELEMENTWISE if rows do not matter to it.
#ifndef KS_ROW_PARTS
#define KS_ROW_PARTS 1
#endif
constexpr int64_t kColumns = KS_DIM1 / KS_ROW_PARTS, kOutputColumns = kColumns;
#ifdef KS_ELEMENTWISE
constexpr bool kPrefersRowPerLane = false;
constexpr int kDefaultWidth = kMachineLanes;
#else
constexpr bool kPrefersRowPerLane = kColumns < 4;
// Where masked stores are cheap, a short half-row takes one masked vector, and not two that
// overlap.
constexpr int64_t kFilledColumns =
    KS_ROW_PARTS > 1 && kMachineLanes == 16 ? 2 * kColumns - 1 : kColumns;
constexpr int kDefaultWidth =
    kPrefersRowPerLane ? kMachineLanes : power_of_two(kFilledColumns, 4, kMachineLanes);
#endif
#endif

#ifdef MAPPING
constexpr bool kRowPerLane = same(KS_TEXT(MAPPING), "row_per_lane");
static_assert(kRowPerLane || same(KS_TEXT(MAPPING), "shared_row"),
              "mapping must be shared_row or row_per_lane");
#else
constexpr bool kRowPerLane = kPrefersRowPerLane;
#endif

#ifdef WIDTH
constexpr int kWidth = power_of_two(number(KS_TEXT(WIDTH)), 2, 16);
static_assert(kWidth == number(KS_TEXT(WIDTH)), "width must be 2, 4, 8 or 16");
#else
constexpr int kWidth = kDefaultWidth;
#endif

#ifdef CONTIGUOUS
constexpr bool kContiguous = same(KS_TEXT(CONTIGUOUS), "1");
static_assert(kContiguous || same(KS_TEXT(CONTIGUOUS), "0"), "contiguous must be true or false");
#else
constexpr bool kContiguous = true;
#endif

// A task is kGrain rows, or 1/kShares of the work. If both are 0, the work's size decides.
#ifdef GRAIN
constexpr const char *kGrainText = KS_TEXT(GRAIN);
constexpr bool kGrainIsShare = kGrainText[0] == '1' && kGrainText[1] == '/';
constexpr int64_t kGrain = kGrainIsShare ? 0 : number(kGrainText);
constexpr int64_t kShares = kGrainIsShare ? number(kGrainText + 2) : 0;
static_assert(kGrain >= 1 || kShares >= 1,
              "grain must be a whole number of rows, at least 1, or a share such as 1/4");
#else
constexpr int64_t kGrain = 0, kShares = 0;
#endif

// An operator defines KS_MATRICES as the number of matrices that it reads and writes. Their size is
// compared in the preprocessor, so that shapes on the same side of each threshold share a build.
#if defined(KS_MATRICES) && defined(KS_CACHE_BYTES) && defined(KS_OWN_CACHE_BYTES)
#define KS_MOVED_BYTES(rows) (KS_MATRICES * rows * KS_DIM1 * (KS_DTYPE == KS_FLOAT32 ? 4 : 2))
#if KS_MOVED_BYTES(KS_DIM0) > KS_OWN_CACHE_BYTES
#define KS_OUTGROWS_CACHE
#endif
// Other programs share the last-level cache, so data of a quarter of its size may already miss it.
#if KS_MOVED_BYTES(KS_DIM0) > KS_CACHE_BYTES / 4
#define KS_CROWDS_CACHE
#endif
#if KS_MOVED_BYTES(KS_DIM0) > (64 << 10)
#define KS_OUTGROWS_FIRST_CACHE
#endif
#endif

// On one core of a Skylake-based Xeon, the only AVX-512 CPU without VBMI, streaming (non-temporal)
// stores are slower than ordinary ones.
#if defined(KS_AVX2) || (defined(KS_AVX512) && defined(__AVX512VBMI__))
#define KS_STREAMS_FAST
#endif

#ifdef STREAM
constexpr bool kAsksToStream = same(KS_TEXT(STREAM), "1");
static_assert(kAsksToStream || same(KS_TEXT(STREAM), "0"), "stream must be true or false");
#elif defined(KS_OUTGROWS_CACHE) && defined(KS_STREAMS_FAST)
constexpr bool kAsksToStream = true;
#else
constexpr bool kAsksToStream = false;
#endif

// `contiguous: false` imitates a compiler that cannot tell that masked lanes are adjacent, and so
// accesses each one separately. Only a row that is not whole vectors needs masks.
constexpr bool kLaneByLane = !kContiguous && (kColumns % kWidth + kOutputColumns % kWidth > 0);

// Stores are aligned only on a long row. On a shorter one, the extra vectors at its ends cost more.
constexpr bool kIsLongRow = kColumns >= 192;

// Where a vector is one cache line, nearly every load of an unaligned row would cross two. A Zen
// core is slow at that once the loads miss L1, so it walks long rows a line at a time.
#if defined(KS_AVX512) && defined(__SSE4A__)
constexpr bool kIsWideZen = true;
#else
constexpr bool kIsWideZen = false;
#endif
constexpr bool kWalksLines =
    kIsWideZen && kWidth * sizeof(Element) == 64 && kIsLongRow && !kLaneByLane;

// An operator defines KS_STAGES_ROWS if it does not write a row from left to right. To stream such
// a row, the staging buffer (stream.h) must hold all of it.
#ifdef KS_STAGES_ROWS
constexpr bool kWritesOutOfOrder = true;
#else
constexpr bool kWritesOutOfOrder = false;
#endif
constexpr int64_t kRowBytes = KS_DIM1 * sizeof(Element), kMostStagedBytes = 256 << 10;

#ifdef KS_MATRICES
constexpr bool kStream =
    kAsksToStream && !kRowPerLane && (!kWritesOutOfOrder || kRowBytes <= kMostStagedBytes);
#else
constexpr bool kStream = false;
#endif

// A row in parts may be streamed in one pass for each part. Otherwise all of it is staged.
constexpr bool kStreamsParts = kStream && kWalksLines && kColumns < KS_DIM1;
constexpr bool kStagesRows = kWritesOutOfOrder && !kStreamsParts;

// Whether a streamed row is written in a pass of its own, which prefetches the next row. Two rows
// of over 11 KiB and two weights fill an L1 cache of 48 KiB.
#ifdef KS_TWO_WEIGHTS
constexpr bool kWritesApart = kStream && kWalksLines && kRowBytes > (11 << 10);
#else
constexpr bool kWritesApart = kStreamsParts;
#endif

#ifdef KS_OUTGROWS_FIRST_CACHE
constexpr bool kMissesFirstCache = true;
#else
constexpr bool kMissesFirstCache = kStream;
#endif

// Whether to prefetch the output's lines: a row that is written in parts alternates between lines.
constexpr bool kClaimsOutput = kMissesFirstCache && kColumns < KS_DIM1;

#ifdef KS_CROWDS_CACHE
constexpr bool kPrefetches = true;
#else
constexpr bool kPrefetches = kStream;
#endif

// A Zen core with AVX-512 gains from prefetching into L1, and not only into L2. If one matrix is
// read and one is streamed, L1 has room to prefetch two pages ahead.
constexpr int kPrefetchLocality = kIsWideZen ? 3 : 2;
#if defined(KS_MATRICES) && KS_MATRICES == 2
constexpr int64_t kPrefetchBytes = kIsWideZen && kStream ? 8192 : 4096;
#else
constexpr int64_t kPrefetchBytes = 4096;
#endif

#ifdef _OPENMP
constexpr int kThreads = KS_THREADS;
#else
constexpr int kThreads = 1;
#endif
static_assert(kThreads >= 1, "threads must be at least 1");

}  // namespace
