name: cpu-offsets
question: On rows that are packed by offsets, how do the CPU kernels compare with the fastest baseline?
ops: [ragged_softmax, ragged_rmsnorm]
shapes: [1024x4096, 32768x128, 257x65]
passes: [forward, both]
# Inductor calls some of torch's own operators from Python here, so it has no native boundary.
boundaries: [e2e]
variants:
  ours: {kernel: cpu}
  inductor: {baseline: inductor}
  torch: {baseline: torch}
  copy: {baseline: copy}
compare: [ours/inductor, ours/torch, ours/copy]
protocol: {rounds: 6, blocks: 6}
