name: calibration-languages
question: Is one kernel called different as a C++ variant and as a Python variant?
# 4 cases give 100 comparisons. The calls are short, so that a fixed handicap would show.
ops: [rmsnorm]
shapes: [100x65, 100x129, 100x257, 200x513]
boundaries: [e2e]
variants:
  cpp-a: &cpp {cpp: calibration/rmsnorm.cpp:rmsnorm, params: {extra_percent: 0}}
  cpp-b: *cpp
  cpp-c: *cpp
  cpp-d: *cpp
  cpp-e: *cpp
  python-a: &python
    python: calibration/rmsnorm_ctypes.py:rmsnorm
    arrays: numpy
    files: [calibration/rmsnorm.cpp]
    waive:  # any test of its arguments would be work that the C++ variant does not do
      column-slice: &dense it takes dense arrays, as a C++ variant does
      transposed: *dense
      other-shapes: it serves one shape, as a C++ variant's build does
  python-b: *python
  python-c: *python
  python-d: *python
  python-e: *python
compare: [
  python-a/cpp-a, python-a/cpp-b, python-a/cpp-c, python-a/cpp-d, python-a/cpp-e,
  python-b/cpp-a, python-b/cpp-b, python-b/cpp-c, python-b/cpp-d, python-b/cpp-e,
  python-c/cpp-a, python-c/cpp-b, python-c/cpp-c, python-c/cpp-d, python-c/cpp-e,
  python-d/cpp-a, python-d/cpp-b, python-d/cpp-c, python-d/cpp-d, python-d/cpp-e,
  python-e/cpp-a, python-e/cpp-b, python-e/cpp-c, python-e/cpp-d, python-e/cpp-e,
]
