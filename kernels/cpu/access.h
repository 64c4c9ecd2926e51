// Every load and store of a Vec. The `contiguous` param takes effect here and nowhere else. A lane
// that is masked off touches no memory, and loads as zero.
#pragma once

#include "vec.h"

namespace {

constexpr Mask kAllLanes = first_lanes(kWidth), kPartMask = first_lanes(kPartLanes);

// A register's elements as they lie in memory.
template <class T>
struct Storage {
  using Raw = HalfReg;
  static KS_INLINE Reg decode(Raw raw) { return widen(raw, T{}); }
  static KS_INLINE Raw encode(Reg v) { return narrow(v, T{}); }
  static KS_INLINE uint16_t get(const T *p) { return p->bits; }
  static KS_INLINE void set(T *p, uint16_t bits) { p->bits = bits; }
};

template <>
struct Storage<float> {
  using Raw = Reg;
  static KS_INLINE Reg decode(Raw raw) { return raw; }
  static KS_INLINE Raw encode(Reg v) { return v; }
  static KS_INLINE float get(const float *p) { return *p; }
  static KS_INLINE void set(float *p, float x) { *p = x; }
};

// Part of a register moves as one integer word: a partial memcpy would go through the stack.
template <class Raw, class Word>
KS_INLINE Raw read_word(const void *p) {
  typedef Word Words __attribute__((vector_size(sizeof(Raw))));
  Word word;
  __builtin_memcpy(&word, p, sizeof word);
  return (Raw)Words{word};
}

template <class Word, class Raw>
KS_INLINE void write_word(void *p, Raw raw) {
  typedef Word Words __attribute__((vector_size(sizeof(Raw))));
  const Word word = ((Words)raw)[0];
  __builtin_memcpy(p, &word, sizeof word);
}

template <class T>
KS_INLINE auto read_whole(const T *p) {
  using Raw = typename Storage<T>::Raw;
  if constexpr (sizeof(T) * kPartLanes == 4) {
    return read_word<Raw, uint32_t>(p);
  } else if constexpr (sizeof(T) * kPartLanes == 8) {
    return read_word<Raw, uint64_t>(p);
  } else {
    Raw raw;
    __builtin_memcpy(&raw, p, sizeof raw);
    return raw;
  }
}

template <class T, class Raw>
KS_INLINE void write_whole(T *p, Raw raw) {
  if constexpr (sizeof(T) * kPartLanes == 4) {
    write_word<uint32_t>(p, raw);
  } else if constexpr (sizeof(T) * kPartLanes == 8) {
    write_word<uint64_t>(p, raw);
  } else {
    __builtin_memcpy(p, &raw, sizeof raw);
  }
}

// Loads a register lane by lane, in one expression: assigning its lanes would go through the stack.
template <class T, int... kLane>
KS_INLINE auto read_lanes(const T *p, int64_t first, int64_t stride, Mask mask, Indices<kLane...>) {
  const auto lane = [&](int l) -> decltype(Storage<T>::get(p)) {
    return __builtin_expect(mask >> l & 1, 1) ? Storage<T>::get(p + (first + l) * stride) : 0;
  };
  return typename Storage<T>::Raw{lane(kLane)...};
}

template <class T>
KS_INLINE auto read_lanes(const T *p, int64_t first, int64_t stride, Mask mask) {
  return read_lanes(p, first, stride, mask, indices<kPartLanes>());
}

template <class T, class Raw>
KS_INLINE void write_lanes(T *p, int64_t first, int64_t stride, Raw raw, Mask mask) {
  KS_UNROLL for (int l = 0; l < kPartLanes; ++l) {
    if (__builtin_expect(mask >> l & 1, 1)) Storage<T>::set(p + (first + l) * stride, raw[l]);
  }
}

KS_INLINE Mask part_mask(Mask mask, int part) { return mask >> part * kPartLanes & kPartMask; }

// Lane l is p[l * stride].
template <class T>
KS_INLINE Vec load_strided(const T *p, int64_t stride, Mask mask) {
  Vec v;
  KS_EACH_PART(i) {
    v.part[i] = Storage<T>::decode(read_lanes(p, i * kPartLanes, stride, part_mask(mask, i)));
  }
  return v;
}

template <class T>
KS_INLINE void store_strided(T *p, int64_t stride, Vec v, Mask mask) {
  KS_EACH_PART(i) {
    write_lanes(p, i * kPartLanes, stride, Storage<T>::encode(v.part[i]), part_mask(mask, i));
  }
}

// Hides a value from the optimizer, at no cost in instructions. Otherwise it would see that the
// lanes are adjacent, and turn the gathers of `contiguous: false` back into vector loads.
template <class T>
KS_INLINE T forget(T value) {
  asm("" : "+r"(value));
  return value;
}

KS_INLINE IntReg lane_offsets(int part, int stride) {
  return __builtin_convertvector(lane_numbers().part[part], IntReg) * stride;
}

// Loads as a compiler would with an unknown stride and mask: with the hardware's gather where there
// is one, and otherwise with a test and a scalar access for each lane. Likewise scatter().
template <class T>
KS_INLINE Vec gather(const T *p, int stride, Mask mask) {
  stride = forget(stride), mask = forget(mask);
  if constexpr (kGathers && sizeof(T) == 4) {
    Vec v;
    KS_EACH_PART(i) v.part[i] = masked_gather(p, lane_offsets(i, stride), part_mask(mask, i));
    return v;
  } else {
    return load_strided(p, stride, mask);
  }
}

template <class T>
KS_INLINE void scatter(T *p, int stride, Vec v, Mask mask) {
  stride = forget(stride), mask = forget(mask);
  if constexpr (kScatters && sizeof(T) == 4) {
    KS_EACH_PART(i) masked_scatter(p, lane_offsets(i, stride), v.part[i], part_mask(mask, i));
  } else {
    store_strided(p, stride, v, mask);
  }
}

// Lane l is p[l].
template <class T>
KS_INLINE Vec load(const T *p, Mask mask = kAllLanes) {
  if constexpr (kLaneByLane) return gather(p, 1, mask);
  Vec v;
  KS_EACH_PART(i) {
    const Mask active = part_mask(mask, i);
    if (active == kPartMask) {
      v.part[i] = Storage<T>::decode(read_whole(p + i * kPartLanes));
    } else if constexpr (sizeof(T) == 4 ? kMaskedLoads : kMaskedMoves) {
      v.part[i] = active ? Storage<T>::decode(masked_load(p + i * kPartLanes, active)) : Reg{};
    } else {
      v.part[i] = Storage<T>::decode(read_lanes(p, i * kPartLanes, 1, active));
    }
  }
  return v;
}

// As load(p), but no access crosses a cache line. `alike` is any address a whole number of vectors
// from p. A loop passes the same one at each step, so that the masks are made only once.
template <class T>
KS_INLINE Vec load_by_lines(const T *p, [[maybe_unused]] const T *alike) {
#ifdef KS_AVX512
  if constexpr (kWidth * sizeof(T) == 64) {
    const uintptr_t past_line = (uintptr_t)alike % 64;
    Vec v;
    v.part[0] = join_lines((const T *)((uintptr_t)p - past_line), past_line / sizeof(T));
    return v;
  }
#endif
  return load(p);
}

template <class T>
KS_INLINE void store(T *p, Vec v, Mask mask = kAllLanes) {
  if constexpr (kLaneByLane) return scatter(p, 1, v, mask);
  KS_EACH_PART(i) {
    const Mask active = part_mask(mask, i);
    const auto raw = Storage<T>::encode(v.part[i]);
    if (active == kPartMask) {
      write_whole(p + i * kPartLanes, raw);
    } else if constexpr (kMaskedMoves) {
      if (active) masked_store(p + i * kPartLanes, raw, active);
    } else {
      write_lanes(p, i * kPartLanes, 1, raw, active);
    }
  }
}

// Every lane is *p.
template <class T>
KS_INLINE Vec broadcast(const T *p) {
  if constexpr (kLaneByLane) return gather(p, 0, kAllLanes);
  Vec v;
  KS_EACH_PART(i) v.part[i] = Storage<T>::decode(Storage<T>::get(p) - typename Storage<T>::Raw{});
  return v;
}

}  // namespace
