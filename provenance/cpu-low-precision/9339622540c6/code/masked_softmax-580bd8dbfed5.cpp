#include <stdint.h>
#include <string.h>
using T = uint16_t;

static void move(void *const *buffers, int64_t from, int64_t to) {
  T *__restrict out = static_cast<T *>(buffers[1]);
  auto in = [=](int index) { return static_cast<const T *>(buffers[index]); };
  if (int64_t a = from > 0 ? from : 0, b = to < 153 ? to : 153; a < b) {
    memcpy(out + a, in(0) + (a + 0), (b - a) * sizeof(T));
  }
  if (int64_t a = from > 153 ? from : 153, b = to < 1105 ? to : 1105; a < b) {
    memset(out + a, 0, (b - a) * sizeof(T));
  }
}

extern "C" void copy(void *const *buffers, const int64_t *) {

  for (int64_t i = 0; i < 1; ++i) move(buffers, i * 1152, (i + 1) * 1152);
}
