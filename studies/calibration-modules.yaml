name: calibration-modules
question: Are equal modules called different, where each owns 16 MB of weights?
# 3 cases give 108 comparisons.
ops: [calibration/linear.py]
shapes: [1, 2, 4]
variants:
  a: &module {python: calibration/linear.py:torch_form}
  b: *module
  c: *module
  d: *module
  e: *module
  f: *module
  g: *module
  h: *module
  i: *module
compare: [
  a/b, a/c, a/d, a/e, a/f, a/g, a/h, a/i, b/c, b/d, b/e, b/f, b/g, b/h, b/i, c/d, c/e, c/f, c/g,
  c/h, c/i, d/e, d/f, d/g, d/h, d/i, e/f, e/g, e/h, e/i, f/g, f/h, f/i, g/h, g/i, h/i,
]
