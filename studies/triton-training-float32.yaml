name: triton-training-float32
question: Do the Triton kernels train as fast as the fastest baseline, in float32?
device: cuda
ops: [rmsnorm, layernorm, softmax, swiglu, add_rmsnorm, cross_entropy_grad, cross_entropy]
shapes:
  rmsnorm: &norms [16384x4096, 16384x4097, 32768x2051, 8192x8191]
  layernorm: *norms
  softmax: [16384x4096, 16384x4097]
  swiglu: [16384x4097]
  add_rmsnorm: [16384x4096, 16384x4097]
  cross_entropy_grad: [4096x50257, 4096x50304, 4096x128256, 2048x200019]
  cross_entropy: [4096x50257]
passes:
  rmsnorm: backward
  layernorm: backward
  softmax: backward
  swiglu: backward
  # A loss may find its gradient in the forward pass, so only `both` compares all alike.
  cross_entropy: both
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
