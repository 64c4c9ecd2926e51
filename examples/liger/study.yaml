name: liger-training
question: What do Liger-Kernel's RMSNorm and cross-entropy save, in time and in memory?
device: cuda
ops: [rmsnorm, cross_entropy]
shapes:
  rmsnorm: [16384x4096]
  cross_entropy: [4096x50257]
dtypes: [bfloat16]
passes: [forward, backward, both]
scalars: {eps: 1e-6}
boundaries: [e2e]  # its loss waits for the GPU, which no CUDA graph can hold
variants:
  liger:
    python: {rmsnorm: kernels.py:rmsnorm, cross_entropy: kernels.py:cross_entropy}
    inplace: [x, grad_output]  # it writes gradients over the logits, and over the norm's dy
    waive: {masked: its loss is NaN where a row starts with a whole block of -inf}
  torch: {baseline: torch}
  inductor: {baseline: inductor}
compare: [liger/torch, liger/inductor]
