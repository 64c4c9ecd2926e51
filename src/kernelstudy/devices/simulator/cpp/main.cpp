// Runs one kernel launch once for each schedule, which is an order of running its threads. The
// arguments give the grid, the threadgroup, each buffer, and for each schedule the byte that fills
// undefined memory. Buffers are read from stdin, and outputs are written to stdout.
#include <dlfcn.h>
#include <sys/mman.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "state.h"

namespace sim {

unsigned char poison;

void fault(const void *site, const char *format, ...) {
  Dl_info image;
  size_t offset = 0;
  if (site && dladdr(site, &image)) offset = (const char *)site - (const char *)image.dli_fbase - 1;
  fprintf(stderr, "fault %zx thread %u of threadgroup (%u, %u, %u) ", offset, place.index,
          place.group[0], place.group[1], place.group[2]);
  va_list arguments;
  va_start(arguments, format);
  vfprintf(stderr, format, arguments);
  va_end(arguments);
  fputc('\n', stderr);
  _Exit(1);
}

char *allocate(size_t size_bytes) {
  const int flags = MAP_PRIVATE | MAP_ANON | MAP_NORESERVE;
  void *memory = mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (memory == MAP_FAILED) {
    perror("mmap");
    _Exit(2);
  }
  return static_cast<char *>(memory);
}

}  // namespace sim

int main(int, char **argv) {
  using namespace sim;
  char **next = argv + 1;
  const auto number = [&] { return strtoul(*next++, nullptr, 10); };
  for (unsigned &size : place.grid) size = number();
  for (unsigned &size : place.full_group_size) size = number();
  const unsigned schedules = number();
  char **poisons = next;
  next += schedules;
  while (*next) {
    const char *name = *next++;
    const Space space = Space(number());
    const size_t size_bytes = number(), element_bytes = number(), origin_bytes = number();
    read_buffer(name, space, size_bytes, element_bytes, origin_bytes);
  }
  for (unsigned schedule = 0; schedule < schedules; ++schedule) {
    poison = atoi(poisons[schedule]);
    reset_outputs();
    run_grid(schedule);
    write_outputs();
  }
  return 0;
}
