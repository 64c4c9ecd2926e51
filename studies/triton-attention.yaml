name: triton-attention
question: How does a plain Triton attention stand against cuDNN and FlashAttention?
device: cuda
ops: [attention]
shapes:
  - 1x32x8x4096x4096x128x128
  - 2x32x8x3001x3001x128x128
  - 8x32x8x1x8192x128x128
  - 1x32x8x1x32769x128x128
dtypes: [bfloat16, float32]
boundaries: [native]
variants:
  ours: {kernel: triton}
  cudnn: {baseline: cudnn}
  flash: {baseline: flash}
  efficient: {baseline: efficient} # the only one of the three that takes float32
  torch: {baseline: torch}
  copy: {baseline: copy}
compare: [ours/cudnn, ours/flash, ours/efficient, ours/torch, ours/copy]
protocol: {rounds: 6, blocks: 8}
