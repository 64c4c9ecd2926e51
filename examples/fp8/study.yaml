name: fp8
question: Is it faster to multiply by the scale's reciprocal than to divide by it?
ops: [quantize.py]
shapes: [64x2051]
dtypes: [bfloat16]
variants:
  reciprocal: {python: kernel.py:by_reciprocal}
  torch: {baseline: torch}
compare: [reciprocal/torch]
