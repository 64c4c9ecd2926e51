// Holds the accesses, conversions and reductions of one width and dtype against scalar code.
#include <math.h>

#include "access.h"
#include "guarded.h"

namespace {

// Written from the formats' definitions, and sharing nothing with the kernels' conversions.
__attribute__((unused)) float decode(uint16_t bits, int mantissa_bits) {
  const int top = (1 << (15 - mantissa_bits)) - 1, exponent = (bits & 0x7fff) >> mantissa_bits;
  const int mantissa = bits & ((1 << mantissa_bits) - 1);
  const int significand = exponent ? mantissa + (1 << mantissa_bits) : mantissa;
  const float size = exponent == top
                         ? (mantissa ? NAN : INFINITY)
                         : ldexpf(significand, greater(exponent, 1) - top / 2 - mantissa_bits);
  return bits >> 15 ? -size : size;
}
__attribute__((unused)) float value_of(float x) { return x; }
__attribute__((unused)) float value_of(Float16 x) { return decode(x.bits, 10); }
__attribute__((unused)) float value_of(BFloat16 x) { return decode(x.bits, 7); }

// Distinct, normal and exact in its dtype.
Element sample(int i) {
  Element x;
  Storage<Element>::set(&x, 0x3c01 + i);
  return x;
}

struct Access {
  int stride;
  Vec (*read)(const Element *, Mask);
  void (*write)(Element *, Vec, Mask);
};
const Access kAccesses[] = {
    {1, [](const Element *p, Mask m) { return load(p, m); },
     [](Element *p, Vec v, Mask m) { store(p, v, m); }},
    {3, [](const Element *p, Mask m) { return load_strided(p, 3, m); },
     [](Element *p, Vec v, Mask m) { store_strided(p, 3, v, m); }},
    {2, [](const Element *p, Mask m) { return gather(p, 2, m); },
     [](Element *p, Vec v, Mask m) { scatter(p, 2, v, m); }},
};

// The buffer holds the first active lane to the last and no more, so an inactive lane beyond
// them lies on a guard page.
void check_access(const Access &access, Mask mask, long offset) {
  const int first = mask ? __builtin_ctz(mask) * access.stride : 0;
  const int end = mask ? (31 - __builtin_clz(mask)) * access.stride + 1 : 0;
  Guarded source((end - first) * sizeof(Element), offset);
  Guarded target((end - first) * sizeof(Element), offset);
  Element *from = (Element *)source.data - first, *to = (Element *)target.data - first;
  for (int i = first; i < end; ++i) from[i] = sample(i);

  const Vec v = access.read(from, mask);
  for (int l = 0; l < kWidth; ++l) {
    REQUIRE(lane_of(v, l) == (mask >> l & 1 ? value_of(sample(l * access.stride)) : 0));
  }
  access.write(to, v, mask);
  for (int i = first; i < end; ++i) {
    const bool active = i % access.stride == 0 && mask >> i / access.stride & 1;
    REQUIRE(active ? value_of(to[i]) == value_of(from[i]) : isnan(value_of(to[i])));
  }
  REQUIRE(target.slack_is_untouched());
}

void check_masks() {
  const long offsets[] = {0, sizeof(Element), Guarded::kFlushWithEnd};
  for (const Access &access : kAccesses) {
    for (const long offset : offsets) {
      for (int count = 0; count <= kWidth; ++count) {
        check_access(access, first_lanes(count), offset);
        check_access(access, kAllLanes & ~first_lanes(count), offset);
      }
      check_access(access, kAllLanes & 0x5555, offset);
      check_access(access, kAllLanes & 0xaaaa, offset);
    }
  }
}

// A vector at each place in a cache line, and against both guards. Its neighbours are NaN.
void check_load_by_lines() {
  for (long offset = Guarded::kFlushWithEnd; offset < 64; ++offset) {
    if (offset > 0 && offset % sizeof(Element)) continue;
    Guarded source(kWidth * sizeof(Element), offset);
    Element *p = (Element *)source.data;
    for (int l = 0; l < kWidth; ++l) p[l] = sample(l);
    const Vec v = load_by_lines(p, p + kWidth);
    for (int l = 0; l < kWidth; ++l) REQUIRE(lane_of(v, l) == value_of(p[l]));
  }
}

// Every finite value decodes exactly, and every tie between two of them rounds to the even one.
template <class T>
void check_rounding() {
  if constexpr (sizeof(T) == 2) {
    for (uint16_t bits = 0; isfinite(value_of(T{uint16_t(bits + 1)})); ++bits) {
      const T low{bits};
      const float tie = (double(value_of(low)) + value_of(T{uint16_t(bits + 1)})) / 2;
      const auto rounded = [](float x) {
        T lanes[kWidth];
        store(lanes, x);
        return lanes[kWidth - 1].bits;
      };
      REQUIRE(lane_of(broadcast(&low), kWidth - 1) == value_of(low));
      REQUIRE(rounded(nextafterf(tie, 0)) == bits);
      REQUIRE(rounded(-tie) == (0x8000 | (bits + bits % 2)));
      REQUIRE(rounded(nextafterf(tie, INFINITY)) == bits + 1);
    }
  }
}

template <int kCount>
void check_fold() {
  const auto row = [](int r) { return lane_numbers() * float(r + 1) - 100.0f; };
  const Vec sums = fold<Add, kCount>(row), tops = fold<Max, kCount>(row);
  for (int l = 0; l < kWidth; ++l) {
    REQUIRE(lane_of(sums, l) == (l % kCount + 1) * kWidth * (kWidth - 1) / 2 - 100 * kWidth);
    REQUIRE(lane_of(tops, l) == (l % kCount + 1) * (kWidth - 1) - 100);
  }
  if constexpr (kCount < kWidth) check_fold<2 * kCount>();
}

}  // namespace

int main() {
  check_masks();
  check_load_by_lines();
  check_rounding<Element>();
  check_fold<1>();
}
