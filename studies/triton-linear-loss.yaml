name: triton-linear-loss
question: Is a language model's head and loss as fast as Inductor's, in less memory?
device: cuda
ops: [linear_cross_entropy]
shapes: [8192x768x50257, 8192x768x50304, 8192x2048x128256, 8192x4096x32001]
dtypes: [bfloat16]
# A loss may find its gradients in the forward pass, so only `both` compares all alike.
passes: [both]
# Liger-Kernel waits for the GPU to count the labels, so it has no time at `native`.
boundaries: [e2e]
variants:
  ours: {kernel: triton}
  inductor: {baseline: inductor}
  torch: {baseline: torch}
  chunked: {baseline: torch-chunked}
  liger: {baseline: liger}
compare: [ours/inductor, ours/torch, ours/chunked, ours/liger]
protocol: {rounds: 6, blocks: 6}
