// usage: run_kernel LIBRARY OPERATOR < problems > outputs
//
// A problem is int64s (element size, 7 dims, input count, 3 input sizes, output size, in bytes)
// and then its inputs. Each runs in several placements, whose outputs must agree bit for bit.
#include <dlfcn.h>
#include <stdint.h>

#include <initializer_list>

#include "guarded.h"

struct Problem {
  int64_t element_bytes, dims[7], inputs, input_bytes[3], output_bytes;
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
    const size_t all_bytes = p.input_bytes[0] + p.input_bytes[1] + p.input_bytes[2];
    Guarded given(all_bytes, 0), expected(p.output_bytes, 0);
    REQUIRE(fread(given.data, 1, all_bytes, stdin) == all_bytes);

    const long element = p.element_bytes;
    for (const long offset : {0L, Guarded::kFlushWithEnd, element, 7 * element}) {
      Guarded inputs[] = {
          {size_t(p.input_bytes[0]), offset},
          {size_t(p.input_bytes[1]), offset},
          {size_t(p.input_bytes[2]), offset},
      };
      // The last placement gives the output another alignment than the inputs'.
      Guarded output(p.output_bytes, offset > element ? 15 * element : offset);
      Guarded scratch(scratch_bytes ? scratch_bytes(p.dims) : 0, offset < 0 ? offset : 0);
      void *buffers[5];
      const unsigned char *from = given.data;
      for (int i = 0; i < p.inputs; from += p.input_bytes[i++]) {
        buffers[i] = memcpy(inputs[i].data, from, p.input_bytes[i]);
        inputs[i].make_read_only();
      }
      buffers[p.inputs] = output.data;
      buffers[p.inputs + 1] = scratch.data;

      kernel(buffers, p.dims);

      REQUIRE(output.slack_is_untouched() && scratch.slack_is_untouched());
      if (offset == 0) memcpy(expected.data, output.data, p.output_bytes);
      REQUIRE(!memcmp(expected.data, output.data, p.output_bytes));
    }
    fwrite(expected.data, 1, p.output_bytes, stdout);
  }
}
