#include <stdint.h>
void *kernels[1];  // Inductor's own, set when this is loaded
extern "C" int64_t entry_scratch_bytes(const int64_t *) { return 576; }
extern "C" void entry(void *const *buffers, const int64_t *) {
  auto at = [=](int index, int64_t offset) { return (char *)buffers[index] + offset; };
  reinterpret_cast<void (*)(void *, void *, void *, void *)>(kernels[0])(at(0, 0), at(1, 0), at(3, 0), at(2, 0));
}
