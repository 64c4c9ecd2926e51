name: triton-forward-float32
question: Do ragged rows and elementwise kernels keep up with the fastest baseline, in float32?
device: cuda
ops: [rmsnorm, layernorm, softmax, masked_softmax, rope, add_gelu, gelu_residual, swiglu]
shapes:
  rmsnorm: &rows
    [1024x4097, 16384x1023, 16384x4096, 16384x4097, 2048x32000, 4096x50257, 2048x131073]
  layernorm: *rows
  softmax: *rows
  masked_softmax: *rows
  rope: *rows
  add_gelu: &flat [16777216, 16777217, 16384x4097]
  gelu_residual: *flat
  swiglu: *flat
dtypes: [float32]
boundaries: [native]
variants:
  ours: {kernel: triton}
  quack: {baseline: quack}
  inductor: {baseline: inductor}
  torch: {baseline: torch}
  liger: {baseline: liger}
  copy: {baseline: copy}
compare: [ours/quack, ours/inductor, ours/torch, ours/liger, ours/copy]
protocol: {rounds: 6, blocks: 6}
