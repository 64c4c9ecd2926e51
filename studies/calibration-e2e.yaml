name: calibration-e2e
question: Is identical Python code called different across processes, and is 3% more work found?
# 10 cases give 210 comparisons of identical code, and 100 of 3% more work. Each variant has a
# process of its own. calibration/tally.py counts the verdicts.
ops: [rmsnorm]
shapes: [100x33, 100x47, 100x64, 100x65, 100x97, 100x128, 100x129, 100x200, 100x257, 100x301]
variants:
  plain-a: {python: calibration/rmsnorm_numpy.py:rmsnorm, arrays: numpy, params: {extra_percent: 0}}
  plain-b: {python: calibration/rmsnorm_numpy.py:rmsnorm, arrays: numpy, params: {extra_percent: 0}}
  plain-c: {python: calibration/rmsnorm_numpy.py:rmsnorm, arrays: numpy, params: {extra_percent: 0}}
  plain-d: {python: calibration/rmsnorm_numpy.py:rmsnorm, arrays: numpy, params: {extra_percent: 0}}
  plain-e: {python: calibration/rmsnorm_numpy.py:rmsnorm, arrays: numpy, params: {extra_percent: 0}}
  plain-f: {python: calibration/rmsnorm_numpy.py:rmsnorm, arrays: numpy, params: {extra_percent: 0}}
  plain-g: {python: calibration/rmsnorm_numpy.py:rmsnorm, arrays: numpy, params: {extra_percent: 0}}
  plus3-a: {python: calibration/rmsnorm_numpy.py:rmsnorm, arrays: numpy, params: {extra_percent: 3}}
  plus3-b: {python: calibration/rmsnorm_numpy.py:rmsnorm, arrays: numpy, params: {extra_percent: 3}}
  plus3-c: {python: calibration/rmsnorm_numpy.py:rmsnorm, arrays: numpy, params: {extra_percent: 3}}
compare: [
  plain-a/plain-b, plain-a/plain-c, plain-a/plain-d, plain-a/plain-e,
  plain-a/plain-f, plain-a/plain-g,
  plain-b/plain-c, plain-b/plain-d, plain-b/plain-e, plain-b/plain-f,
  plain-b/plain-g,
  plain-c/plain-d, plain-c/plain-e, plain-c/plain-f, plain-c/plain-g,
  plain-d/plain-e, plain-d/plain-f, plain-d/plain-g,
  plain-e/plain-f, plain-e/plain-g,
  plain-f/plain-g,
  plus3-a/plain-a, plus3-a/plain-b, plus3-a/plain-c, plus3-a/plain-d,
  plus3-b/plain-e, plus3-b/plain-f, plus3-b/plain-g,
  plus3-c/plain-a, plus3-c/plain-b, plus3-c/plain-g,
]
