name: triton-offsets
question: On rows of uniformly random lengths, packed by offsets, how near are the Triton kernels to a copy?
device: cuda
ops: [ragged_softmax, ragged_rmsnorm]
shapes: [16384x4096, 524288x128]
scalars: {lengths: uniform}
passes: [forward, both]
dtypes: [bfloat16]
boundaries: [native]
variants:
  ours: {kernel: triton}
  inductor: {baseline: inductor}
  torch: {baseline: torch}
  copy: {baseline: copy}
compare: [ours/inductor, ours/torch, ours/copy]
protocol: {rounds: 6, blocks: 6}
