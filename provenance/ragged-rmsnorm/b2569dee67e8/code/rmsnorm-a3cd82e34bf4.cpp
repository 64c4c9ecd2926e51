// The `copy` baseline on a CPU: plain, prefetched or with streaming stores. Which of these is
// fastest depends on the processor and on the size.
#include <stdint.h>
#include <string.h>

#include <chrono>
#ifdef __SSE2__
#include <immintrin.h>
#endif

namespace {

enum Way { kPlain, kPrefetched, kStreamed, kWays };

#if defined(__AVX512F__)
constexpr int kPartBytes = 64;
#elif defined(__AVX2__)
constexpr int kPartBytes = 32;
#else
constexpr int kPartBytes = 16;
#endif
constexpr int64_t kLineBytes = 64, kPageBytes = 4096;
typedef long long Part __attribute__((vector_size(kPartBytes)));

inline Part load(const uint8_t *p) {
  Part part;
  memcpy(&part, p, kPartBytes);
  return part;
}

inline void stream(uint8_t *p, Part part) {
#if defined(__AVX512F__)
  _mm512_stream_si512((__m512i *)p, part);
#elif defined(__AVX2__)
  _mm256_stream_si256((__m256i *)p, part);
#elif defined(__SSE2__)
  _mm_stream_si128((__m128i *)p, part);
#else
  memcpy(p, &part, kPartBytes);
#endif
}

inline void prefetch_next_page(const uint8_t *p) {
#if defined(__AVX512F__) && defined(__SSE4A__)  // AMD Zen: two pages ahead, into L1, is fastest
  __builtin_prefetch((const void *)((uintptr_t)p + 2 * kPageBytes), 0, 3);
#else
  __builtin_prefetch((const void *)((uintptr_t)p + kPageBytes), 0, 2);
#endif
}

// out[i] = flip ^ in[i] ^ ... An input is either `out` itself, or does not overlap it.
template <int kWay, class... In>
void write(int64_t n, uint8_t *out, int8_t flip, In... in) {
  const auto plain = [=](int64_t from, int64_t to) {
    for (int64_t i = from; i < to; ++i) out[i] = (flip ^ ... ^ in[i]);
  };
  if constexpr (kWay == kPlain && sizeof...(in) == 1) {
    if (!flip) return (void)memcpy(out, in..., n);
  }
  int64_t i = -(uintptr_t)out % kLineBytes;
  if (kWay == kPlain || n < i) return plain(0, n);
  for (plain(0, i); i + kLineBytes <= n; i += kLineBytes) {
    (prefetch_next_page(in + i), ...);
    if (kWay == kPrefetched) prefetch_next_page(out + i);
    for (int64_t at = i; at < i + kLineBytes; at += kPartBytes) {
      const Part part = ((Part{} + flip) ^ ... ^ load(in + at));
      kWay == kStreamed ? stream(out + at, part) : (void)memcpy(out + at, &part, kPartBytes);
    }
  }
  plain(i, n);
#ifdef __SSE2__
  if (kWay == kStreamed) _mm_sfence();
#endif
}

template <int kWay>
void read(int64_t n, const uint8_t *in) {
  Part fold = {};
  int64_t i = 0;
  for (; i + kLineBytes <= n; i += kLineBytes) {
    if (kWay != kPlain) prefetch_next_page(in + i);
    for (int64_t at = i; at < i + kLineBytes; at += kPartBytes) fold ^= load(in + at);
  }
  for (; i < n; ++i) fold[0] ^= in[i];
  [[maybe_unused]] volatile Part kept = fold;
}

using Move = void (*)(void *const *buffers);

// Times each way. An in-place copy inverts its input, so an even number of trials restores it.
inline Move fastest(const Move (&ways)[kWays], void *const *buffers) {
  using Clock = std::chrono::steady_clock;
  Move best = ways[kPlain];
  Clock::duration least = Clock::duration::max();
  for (const Move way : ways) {
    for (int trial = 0; trial < 6; ++trial) {
      const auto start = Clock::now();
      way(buffers);
      if (const auto took = Clock::now() - start; took < least) least = took, best = way;
    }
  }
  return best;
}

}  // namespace

template <int kWay>
static void move(void *const *buffers) {
  auto at = [=](int index) { return static_cast<uint8_t *>(buffers[index]); };

  for (int64_t share = 0; share < 1; ++share) {
    if (const int64_t a = share * 16781312; a < 16781312) write<kWay>(16781312 - a < 16781312 ? 16781312 - a : 16781312, at(2) + 0 + a, 0, at(0) + 0 + a);
  }
}

extern "C" void copy(void *const *buffers, const int64_t *) {
  static const Move ways[] = {move<kPlain>, move<kPrefetched>, move<kStreamed>};
  static const Move chosen = fastest(ways, buffers);
  chosen(buffers);
}
