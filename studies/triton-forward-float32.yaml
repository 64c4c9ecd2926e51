name: triton-forward-float32
question: Do the other forward kernels keep up with the fastest baseline, in float32?
device: cuda
ops: [masked_softmax, rope, add_gelu, gelu_residual, swiglu]
shapes:
  masked_softmax: &rows
    [1024x4097, 16384x1023, 16384x4096, 16384x4097, 2048x32000, 4096x50257, 2048x131073]
  rope: *rows
  add_gelu: &flat [16777216, 16777217, 16384x4097]
  gelu_residual: *flat
  swiglu: *flat
dtypes: [float32]
boundaries: [native]
variants:
  ours: {kernel: triton}
  inductor: {baseline: inductor}
  autotuned: {baseline: inductor, params: {mode: max-autotune}}
  torch: {baseline: torch}
  liger: {baseline: liger}
  copy: {baseline: copy}
compare: [ours/inductor, ours/autotuned, ours/torch, ours/liger, ours/copy]
protocol: {rounds: 6, blocks: 6}
