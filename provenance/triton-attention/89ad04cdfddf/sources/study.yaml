name: triton-attention
question: How does a plain Triton attention stand against scaled_dot_product_attention?
device: cuda
ops: [attention]
shapes: [1x4x2x16x32x16x16, 1x4x1x64x128x32x32, 2x8x2x257x1025x64x64]
dtypes: [bfloat16]
boundaries: [native]
variants:
  ours: {kernel: triton}
  inductor: {baseline: inductor}
  autotuned: {baseline: inductor, params: {mode: max-autotune}}
  sdpa: {baseline: torch}
  copy: {baseline: copy}
compare: [ours/sdpa, ours/inductor, ours/autotuned, ours/copy]
protocol: {rounds: 6, blocks: 18}
