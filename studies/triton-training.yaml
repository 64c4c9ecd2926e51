name: triton-training
question: Do the Triton kernels train as fast as the fastest peer?
device: cuda
ops: [rmsnorm, layernorm, cross_entropy]
shapes:
  rmsnorm: [16384x4096, 16384x4097, 32768x2051, 8192x8191]
  layernorm: [16384x4096, 16384x4097, 32768x2051, 8192x8191]
  cross_entropy: [4096x50257, 4096x50304, 4096x128256, 2048x200019]
dtypes: [bfloat16]
# A loss may find its gradient in the forward pass, so only `both` compares all alike.
passes: [both]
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
