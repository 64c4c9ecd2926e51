name: triton-widths
question: What does a ragged width cost each RMSNorm?
device: cuda
ops: [rmsnorm]
# Every width around a power of two.
shapes: [8192x4086..4106:1]
dtypes: [bfloat16]
boundaries: [native]
variants:
  ours: {kernel: triton}
  inductor: {baseline: inductor}
  torch: {baseline: torch}
  liger: {baseline: liger}
  copy: {baseline: copy}
compare: [ours/inductor, ours/torch, ours/liger, ours/copy]
protocol: {rounds: 6, blocks: 6}
