#include <stdint.h>
#include <string.h>
using T = uint32_t;

static void move(void *const *buffers, int64_t from, int64_t to) {
  T *__restrict out = static_cast<T *>(buffers[3]);
  auto in = [=](int index) { return static_cast<const T *>(buffers[index]); };
  if (int64_t a = from > 0 ? from : 0, b = to < 10 ? to : 10; a < b) {
    const T *s0 = in(0) + (a + 0); const T *s1 = in(1) + (a + 0); const T *s2 = in(2) + (a + 749036); for (int64_t i = 0; i < b - a; ++i) out[a + i] = s0[i] ^ s1[i] ^ s2[i];
  }
  if (int64_t a = from > 10 ? from : 10, b = to < 749046 ? to : 749046; a < b) {
    const T *s0 = in(0) + (a + 0); const T *s1 = in(1) + (a + 0); for (int64_t i = 0; i < b - a; ++i) out[a + i] = s0[i] ^ s1[i];
  }
  if (int64_t a = from > 749046 ? from : 749046, b = to < 749056 ? to : 749056; a < b) {
    memcpy(out + a, in(0) + (a + 0), (b - a) * sizeof(T));
  }
  if (int64_t a = from > 749056 ? from : 749056, b = to < 1498092 ? to : 1498092; a < b) {
    const T *s0 = in(0) + (a + 0); const T *s1 = in(2) + (a + -749056); for (int64_t i = 0; i < b - a; ++i) out[a + i] = s0[i] ^ s1[i];
  }
}

extern "C" void copy(void *const *buffers, const int64_t *) {

  for (int64_t i = 0; i < 1; ++i) move(buffers, i * 1498112, (i + 1) * 1498112);
}
