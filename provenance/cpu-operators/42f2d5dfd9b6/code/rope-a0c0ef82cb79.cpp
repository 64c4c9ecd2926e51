#include <stdint.h>
#include <string.h>
using T = uint32_t;

static void move(void *const *buffers, int64_t from, int64_t to) {
  T *__restrict out = static_cast<T *>(buffers[3]);
  auto in = [=](int index) { return static_cast<const T *>(buffers[index]); };
  if (int64_t a = from > 0 ? from : 0, b = to < 62 ? to : 62; a < b) {
    const T *s0 = in(0) + (a + 0); const T *s1 = in(1) + (a + 0); const T *s2 = in(2) + (a + 526276); for (int64_t i = 0; i < b - a; ++i) out[a + i] = s0[i] ^ s1[i] ^ s2[i];
  }
  if (int64_t a = from > 62 ? from : 62, b = to < 526338 ? to : 526338; a < b) {
    const T *s0 = in(0) + (a + 0); const T *s1 = in(1) + (a + 0); for (int64_t i = 0; i < b - a; ++i) out[a + i] = s0[i] ^ s1[i];
  }
  if (int64_t a = from > 526338 ? from : 526338, b = to < 526400 ? to : 526400; a < b) {
    memcpy(out + a, in(0) + (a + 0), (b - a) * sizeof(T));
  }
  if (int64_t a = from > 526400 ? from : 526400, b = to < 1052676 ? to : 1052676; a < b) {
    const T *s0 = in(0) + (a + 0); const T *s1 = in(2) + (a + -526400); for (int64_t i = 0; i < b - a; ++i) out[a + i] = s0[i] ^ s1[i];
  }
}

extern "C" void copy(void *const *buffers, const int64_t *) {

  for (int64_t i = 0; i < 1; ++i) move(buffers, i * 1052736, (i + 1) * 1052736);
}
