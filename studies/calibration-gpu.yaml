name: calibration-gpu
question: Is identical Triton code called different across processes, and is 3% more work found?
# 10 cases give 210 comparisons of identical code, and 100 of 3% more work. Each variant has a
# process of its own. calibration/tally.py counts the verdicts.
device: cuda
ops: [rmsnorm]
shapes: [400x33, 400x64, 800x97, 800x128, 1600x129, 1600x200, 3200x256, 3200x301, 6400x65, 6400x511]
variants:
  plain-a: {python: calibration/rmsnorm_triton.py:rmsnorm, params: {extra_percent: 0}}
  plain-b: {python: calibration/rmsnorm_triton.py:rmsnorm, params: {extra_percent: 0}}
  plain-c: {python: calibration/rmsnorm_triton.py:rmsnorm, params: {extra_percent: 0}}
  plain-d: {python: calibration/rmsnorm_triton.py:rmsnorm, params: {extra_percent: 0}}
  plain-e: {python: calibration/rmsnorm_triton.py:rmsnorm, params: {extra_percent: 0}}
  plain-f: {python: calibration/rmsnorm_triton.py:rmsnorm, params: {extra_percent: 0}}
  plain-g: {python: calibration/rmsnorm_triton.py:rmsnorm, params: {extra_percent: 0}}
  plus3-a: {python: calibration/rmsnorm_triton.py:rmsnorm, params: {extra_percent: 3}}
  plus3-b: {python: calibration/rmsnorm_triton.py:rmsnorm, params: {extra_percent: 3}}
  plus3-c: {python: calibration/rmsnorm_triton.py:rmsnorm, params: {extra_percent: 3}}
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
# Warm, so that a row costs the same the second time.
protocol: {cache: warm, blocks: 20}
