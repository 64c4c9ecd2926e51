name: cpu-unlisted-sizes
question: Does the lead hold at ragged sizes that the kernels were not tuned on?
ops: [rmsnorm, layernorm, softmax, masked_softmax, swiglu, gelu_residual, add_gelu, rope]
# Drawn at random, after tuning, from five ranges of rows and odd widths.
shapes: [33x115, 867x25, 93x815, 243x2307, 381x3931]
boundaries: [native]
variants:
  ours: {kernel: cpu}
  inductor: {baseline: inductor}
  copy: {baseline: copy}
compare: [ours/inductor, ours/copy]
protocol: {rounds: 9, blocks: 16}
