name: calibration-busy
question: Do the verdicts of `calibration` hold beside busy processes? Start those yourself.
# 34 cases give 204 comparisons of identical code, and 102 each of 3% and 5% more work.
# calibration/tally.py counts the verdicts. Rows come in hundreds, so each percentage is exact.
ops: [rmsnorm]
shapes: [
  100x33, 100x47, 100x64, 100x65, 100x81, 100x97, 100x113, 100x128, 100x129,
  100x150, 100x177, 100x200, 100x231, 100x255, 100x256, 100x257, 100x301,
  200x33, 200x47, 200x64, 200x65, 200x81, 200x97, 200x113, 200x128, 200x129,
  200x150, 200x177, 200x200, 200x231, 200x255, 200x256, 200x257, 200x301,
]
variants:
  plain-a: {cpp: calibration/rmsnorm.cpp:rmsnorm, params: {extra_percent: 0}}
  plain-b: {cpp: calibration/rmsnorm.cpp:rmsnorm, params: {extra_percent: 0}}
  plain-c: {cpp: calibration/rmsnorm.cpp:rmsnorm, params: {extra_percent: 0}}
  plus3-a: {cpp: calibration/rmsnorm.cpp:rmsnorm, params: {extra_percent: 3}}
  plus3-b: {cpp: calibration/rmsnorm.cpp:rmsnorm, params: {extra_percent: 3}}
  plus3-c: {cpp: calibration/rmsnorm.cpp:rmsnorm, params: {extra_percent: 3}}
  plus5-a: {cpp: calibration/rmsnorm.cpp:rmsnorm, params: {extra_percent: 5}}
  plus5-b: {cpp: calibration/rmsnorm.cpp:rmsnorm, params: {extra_percent: 5}}
  plus5-c: {cpp: calibration/rmsnorm.cpp:rmsnorm, params: {extra_percent: 5}}
compare: [
  plain-a/plain-b, plain-b/plain-c,
  plus3-a/plus3-b, plus3-b/plus3-c,
  plus5-a/plus5-b, plus5-b/plus5-c,
  plus3-a/plain-a, plus3-b/plain-b, plus3-c/plain-c,
  plus5-a/plain-a, plus5-b/plain-b, plus5-c/plain-c,
]
