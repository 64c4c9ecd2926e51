#include <stdint.h>
#include <string.h>
using T = uint32_t;

static void move(void *const *buffers, int64_t from, int64_t to) {
  T *__restrict out = static_cast<T *>(buffers[3]);
  auto in = [=](int index) { return static_cast<const T *>(buffers[index]); };
  if (int64_t a = from > 0 ? from : 0, b = to < 57 ? to : 57; a < b) {
    const T *s0 = in(0) + (a + 0); const T *s1 = in(1) + (a + 0); const T *s2 = in(2) + (a + 11214); for (int64_t i = 0; i < b - a; ++i) out[a + i] = s0[i] ^ s1[i] ^ s2[i];
  }
  if (int64_t a = from > 57 ? from : 57, b = to < 11271 ? to : 11271; a < b) {
    const T *s0 = in(0) + (a + 0); const T *s1 = in(1) + (a + 0); for (int64_t i = 0; i < b - a; ++i) out[a + i] = s0[i] ^ s1[i];
  }
  if (int64_t a = from > 11271 ? from : 11271, b = to < 11328 ? to : 11328; a < b) {
    memcpy(out + a, in(0) + (a + 0), (b - a) * sizeof(T));
  }
  if (int64_t a = from > 11328 ? from : 11328, b = to < 22542 ? to : 22542; a < b) {
    const T *s0 = in(0) + (a + 0); const T *s1 = in(2) + (a + -11328); for (int64_t i = 0; i < b - a; ++i) out[a + i] = s0[i] ^ s1[i];
  }
}

extern "C" void copy(void *const *buffers, const int64_t *) {

  for (int64_t i = 0; i < 1; ++i) move(buffers, i * 22592, (i + 1) * 22592);
}
