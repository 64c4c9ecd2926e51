#include <stdint.h>
#include <string.h>
using T = uint32_t;

static void move(void *const *buffers, int64_t from, int64_t to) {
  T *__restrict out = static_cast<T *>(buffers[3]);
  auto in = [=](int index) { return static_cast<const T *>(buffers[index]); };
  if (int64_t a = from > 0 ? from : 0, b = to < 26 ? to : 26; a < b) {
    const T *s0 = in(0) + (a + 0); const T *s1 = in(1) + (a + 0); const T *s2 = in(2) + (a + 280396); for (int64_t i = 0; i < b - a; ++i) out[a + i] = s0[i] ^ s1[i] ^ s2[i];
  }
  if (int64_t a = from > 26 ? from : 26, b = to < 280422 ? to : 280422; a < b) {
    const T *s0 = in(0) + (a + 0); const T *s1 = in(1) + (a + 0); for (int64_t i = 0; i < b - a; ++i) out[a + i] = s0[i] ^ s1[i];
  }
  if (int64_t a = from > 280422 ? from : 280422, b = to < 280448 ? to : 280448; a < b) {
    memcpy(out + a, in(0) + (a + 0), (b - a) * sizeof(T));
  }
  if (int64_t a = from > 280448 ? from : 280448, b = to < 560844 ? to : 560844; a < b) {
    const T *s0 = in(0) + (a + 0); const T *s1 = in(2) + (a + -280448); for (int64_t i = 0; i < b - a; ++i) out[a + i] = s0[i] ^ s1[i];
  }
}

extern "C" void copy(void *const *buffers, const int64_t *) {

  for (int64_t i = 0; i < 1; ++i) move(buffers, i * 560896, (i + 1) * 560896);
}
