// Writes an output past the caches, which spares reading each of its lines first.
//
// Only whole, aligned lines can be written so, and ragged rows have no such edges. So a task's
// stores go to a small stage, which is laid out as the output is, and leave it a line at a time.
// Vectors that are whole lines themselves may bypass it.
#pragma once

#include "access.h"

namespace {

constexpr int64_t kLineBytes = 64;
// Longer bursts leave the reads waiting, and shorter ones wait for the stage's own stores.
constexpr int64_t kBurstBytes = 768;
constexpr int64_t kStageBytes =
    kStream ? kBurstBytes + 2 * kLineBytes + (kStagesRows ? kRowBytes : 0) : 1;

class Stream {
 public:
  KS_INLINE Stream(char *stage, const Element *begin)
      : stage_(stage), begin_((uintptr_t)begin), line_(begin_ / kLineBytes * kLineBytes) {}

  // All before `p` is final, and what has been written after it will be written again.
  KS_INLINE void reach(const Element *p) {
    if (__builtin_expect(past_line(p) >= kBurstBytes, 0)) drain((uintptr_t)p);
  }

  // Where to store what belongs at `p`.
  KS_INLINE Element *place(const Element *p) {
    if constexpr (!kStagesRows) reach(p);
    return (Element *)(stage_ + past_line(p));
  }

  // All before `begin` is final, and the caller streams the whole lines from there to `end`.
  // A later vector may start in the last of them: that part of it is dropped.
  KS_INLINE void bypass(const Element *begin, const Element *end) {
    drain((uintptr_t)begin);
    line_ = (uintptr_t)end;
  }

  KS_INLINE void finish(const Element *end) {
    drain((uintptr_t)end);
    copy(greater(line_, begin_), (uintptr_t)end);
    finish_streaming();
  }

 private:
  KS_INLINE intptr_t past_line(const Element *p) const { return (uintptr_t)p - line_; }

  KS_INLINE void copy(uintptr_t from, uintptr_t to) const {
    __builtin_memcpy((void *)from, stage_ + (from - line_), to - from);
  }

  KS_INLINE void drain(uintptr_t end) {
    const uintptr_t whole = (end - line_) / kLineBytes * kLineBytes;
    uintptr_t done = 0;
    // The first line may also hold another task's elements, or what lies before the output.
    if (__builtin_expect(line_ < begin_ && whole, 0)) {
      done = kLineBytes;
      KS_ROLLED for (uintptr_t at = begin_; at < line_ + done; ++at) {
        *(volatile char *)at = stage_[at - line_];  // a call of memcpy would spill every vector
      }
    }
    KS_ROLLED for (; done < whole; done += kLineBytes) {
      stream_line((float *)(line_ + done), (const float *)(stage_ + done));
    }
    char rest[kLineBytes];
    __builtin_memcpy(rest, stage_ + whole, kLineBytes);
    __builtin_memcpy(stage_, rest, kLineBytes);
    line_ += whole;
  }

  char *stage_;
  uintptr_t begin_, line_;  // the stage starts with the line at line_
};

template <class T>
KS_INLINE void stream_vector(T *line, Vec v) {
  if constexpr (kWidth * sizeof(T) == kLineBytes) stream_line(line, (const T *)v.part);
}

// Calls body(stream) for the run of output from `begin` to `end`.
template <class Body>
KS_INLINE void with_stream(const Element *begin, const Element *end, Body body) {
  if constexpr (kStream) {
    // Its first line takes what is dropped after a bypass.
    alignas(kLineBytes) char stage[kLineBytes + kStageBytes];
    Stream stream(stage + kLineBytes, begin);
    body(&stream);
    stream.finish(end);
  } else {
    body(nullptr);
  }
}

// The hardware's own prefetching stops at each page's end.
KS_INLINE void prefetch_ahead(const Element *p, int64_t bytes = kPrefetchBytes) {
  if constexpr (kPrefetches) {
    __builtin_prefetch((const void *)((uintptr_t)p + bytes), 0, kPrefetchLocality);
  }
}

// Stores that alternate between two lines wait for each miss in turn, unless the lines are here.
KS_INLINE void claim_ahead(const Element *p) {
  if constexpr (kClaimsOutput) __builtin_prefetch((const void *)((uintptr_t)p + 256), 1, 3);
}

}  // namespace
