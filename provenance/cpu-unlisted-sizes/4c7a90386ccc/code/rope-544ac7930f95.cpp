#include <stdint.h>
#include <string.h>
using T = uint32_t;

static void move(void *const *buffers, int64_t from, int64_t to) {
  T *__restrict out = static_cast<T *>(buffers[3]);
  auto in = [=](int index) { return static_cast<const T *>(buffers[index]); };
  if (int64_t a = from > 0 ? from : 0, b = to < 6 ? to : 6; a < b) {
    const T *s0 = in(0) + (a + 0); const T *s1 = in(1) + (a + 0); const T *s2 = in(2) + (a + 1908); for (int64_t i = 0; i < b - a; ++i) out[a + i] = s0[i] ^ s1[i] ^ s2[i];
  }
  if (int64_t a = from > 6 ? from : 6, b = to < 1914 ? to : 1914; a < b) {
    const T *s0 = in(0) + (a + 0); const T *s1 = in(1) + (a + 0); for (int64_t i = 0; i < b - a; ++i) out[a + i] = s0[i] ^ s1[i];
  }
  if (int64_t a = from > 1914 ? from : 1914, b = to < 1920 ? to : 1920; a < b) {
    memcpy(out + a, in(0) + (a + 0), (b - a) * sizeof(T));
  }
  if (int64_t a = from > 1920 ? from : 1920, b = to < 3828 ? to : 3828; a < b) {
    const T *s0 = in(0) + (a + 0); const T *s1 = in(2) + (a + -1920); for (int64_t i = 0; i < b - a; ++i) out[a + i] = s0[i] ^ s1[i];
  }
}

extern "C" void copy(void *const *buffers, const int64_t *) {

  for (int64_t i = 0; i < 1; ++i) move(buffers, i * 3840, (i + 1) * 3840);
}
