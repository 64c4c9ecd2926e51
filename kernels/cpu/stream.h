// Writes an output with non-temporal (streaming) stores, which saves reading each cache line first.
//
// Only whole, aligned lines can be streamed, and a row may start or end inside a line. So a task
// stores into a small buffer, the stage, which is aligned as the output is, and is streamed out in
// whole lines. Vectors that are whole lines themselves may bypass it.
#pragma once

#include "access.h"

namespace {

constexpr int64_t kLineBytes = 64;
// The stage is streamed out once it holds this much. Longer bursts would stall the reads, and
// shorter ones would wait for the stores into the stage.
constexpr int64_t kBurstBytes = 768;
constexpr int64_t kStageBytes =
    kStream ? kBurstBytes + 2 * kLineBytes + (kStagesRows ? kRowBytes : 0) : 1;

class Stream {
 public:
  KS_INLINE Stream(char *stage, const Element *begin)
      : stage_(stage), begin_((uintptr_t)begin), line_(begin_ / kLineBytes * kLineBytes) {}

  // Streams the stage out up to `p`, if a burst is due. All output before `p` must be final, and
  // anything written after `p` must be written again.
  KS_INLINE void reach(const Element *p) {
    if (__builtin_expect(past_line(p) >= kBurstBytes, 0)) drain((uintptr_t)p);
  }

  // The address in the stage that stands for `p` in the output.
  KS_INLINE Element *place(const Element *p) {
    if constexpr (!kStagesRows) reach(p);
    return (Element *)(stage_ + past_line(p));
  }

  // Skips the whole lines from `begin` to `end`, which the caller streams itself. All output before
  // `begin` must be final. If a later vector starts before `end`, that part of it is dropped.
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
    // The extra first line receives the part of a vector that is dropped after a bypass.
    alignas(kLineBytes) char stage[kLineBytes + kStageBytes];
    Stream stream(stage + kLineBytes, begin);
    body(&stream);
    stream.finish(end);
  } else {
    body(nullptr);
  }
}

// Prefetches `bytes` past p, since the hardware's own prefetching stops at each page's end.
KS_INLINE void prefetch_ahead(const Element *p, int64_t bytes = kPrefetchBytes) {
  if constexpr (kPrefetches) {
    __builtin_prefetch((const void *)((uintptr_t)p + bytes), 0, kPrefetchLocality);
  }
}

// Prefetches the output for writing. Otherwise stores that alternate between two cache lines wait
// for each miss in turn.
KS_INLINE void claim_ahead(const Element *p) {
  if constexpr (kClaimsOutput) __builtin_prefetch((const void *)((uintptr_t)p + 256), 1, 3);
}

}  // namespace
