// A buffer between two unreadable pages, with the slack beside it filled and checked.
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define REQUIRE(condition)                                            \
  do {                                                                \
    if (!(condition)) {                                               \
      fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition); \
      exit(1);                                                        \
    }                                                                 \
  } while (0)

class Guarded {
 public:
  static constexpr long kFlushWithEnd = -1;
  static constexpr unsigned char kPoison = 0xff;  // a NaN in every dtype
  unsigned char *data;

  // The buffer starts `offset` bytes after the first guard, or ends at the second.
  Guarded(size_t size, long offset) : size_(size), page_(sysconf(_SC_PAGESIZE)) {
    open_ = (size + (offset > 0 ? offset : 0) + page_) / page_ * page_;
    void *all = mmap(nullptr, open_ + 2 * page_, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
    REQUIRE(all != MAP_FAILED);
    start_ = (unsigned char *)all + page_;
    REQUIRE(mprotect(start_, open_, PROT_READ | PROT_WRITE) == 0);
    memset(start_, kPoison, open_);
    data = start_ + (offset == kFlushWithEnd ? open_ - size : offset);
  }
  Guarded(const Guarded &) = delete;
  ~Guarded() { munmap(start_ - page_, open_ + 2 * page_); }

  void make_read_only() { REQUIRE(mprotect(start_, open_, PROT_READ) == 0); }

  bool slack_is_untouched() const {
    return poisoned(start_, data) && poisoned(data + size_, start_ + open_);
  }

 private:
  static bool poisoned(const unsigned char *begin, const unsigned char *end) {
    return begin == end || (*begin == kPoison && !memcmp(begin, begin + 1, end - begin - 1));
  }

  size_t size_, page_, open_;
  unsigned char *start_;
};
