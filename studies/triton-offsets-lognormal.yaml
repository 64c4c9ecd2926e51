name: triton-offsets-lognormal
question: On rows of lognormal lengths, packed by offsets, how near are the Triton kernels to a copy?
device: cuda
ops: [ragged_softmax, ragged_rmsnorm]
shapes: [54272x32768]
scalars: {lengths: lognormal}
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
