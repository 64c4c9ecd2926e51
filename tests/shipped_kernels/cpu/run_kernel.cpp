// usage: run_kernel LIBRARY SYMBOL < problems > results
//
// A problem is int64s, as in Problem, and then its inputs. Each runs in several placements, whose
// results must agree bit for bit. Results are written in the order of the buffers.
#include <dlfcn.h>
#include <stdint.h>

#include <deque>
#include <initializer_list>

#include "guarded.h"

constexpr int kMostTensors = 6;
enum Role : int64_t { kInput, kMutated, kOutput };

struct Problem {
  int64_t dims[7], count;
  struct {
    int64_t bytes, element_bytes;
    Role role;
  } tensors[kMostTensors];
};

int main(int argc, char **argv) {
  REQUIRE(argc == 3);
  void *library = dlopen(argv[1], RTLD_NOW);
  REQUIRE(library);
  char name[64];
  snprintf(name, sizeof name, "%s_scratch_bytes", argv[2]);
  const auto kernel = (void (*)(void *const *, const int64_t *))dlsym(library, argv[2]);
  const auto scratch_bytes = (int64_t (*)(const int64_t *))dlsym(library, name);
  REQUIRE(kernel);

  for (Problem p; fread(&p, sizeof p, 1, stdin) == 1;) {
    std::deque<Guarded> given, expected;
    for (int i = 0; i < p.count; ++i) {
      const size_t bytes = p.tensors[i].bytes;
      given.emplace_back(bytes, 0), expected.emplace_back(bytes, 0);
      if (p.tensors[i].role != kOutput) REQUIRE(fread(given[i].data, 1, bytes, stdin) == bytes);
    }

    for (const long shift : {0L, Guarded::kFlushWithEnd, 1L, 7L}) {
      std::deque<Guarded> placed;
      void *buffers[kMostTensors + 1];
      for (int i = 0; i < p.count; ++i) {
        const auto [bytes, element_bytes, role] = p.tensors[i];
        // The last placement gives the outputs another alignment than the inputs'.
        const long elements = role == kOutput && shift > 1 ? 15 : shift;
        placed.emplace_back(bytes, shift < 0 ? shift : elements * element_bytes);
        buffers[i] = memcpy(placed[i].data, given[i].data, bytes);
        if (role == kInput) placed[i].make_read_only();
      }
      Guarded scratch(scratch_bytes ? scratch_bytes(p.dims) : 0, shift < 0 ? shift : 0);
      buffers[p.count] = scratch.data;

      kernel(buffers, p.dims);

      REQUIRE(scratch.slack_is_untouched());
      for (int i = 0; i < p.count; ++i) {
        REQUIRE(placed[i].slack_is_untouched());
        if (shift == 0) memcpy(expected[i].data, placed[i].data, p.tensors[i].bytes);
        REQUIRE(!memcmp(expected[i].data, placed[i].data, p.tensors[i].bytes));
      }
    }
    for (int i = 0; i < p.count; ++i) {
      if (p.tensors[i].role != kInput) fwrite(expected[i].data, 1, p.tensors[i].bytes, stdout);
    }
  }
}
