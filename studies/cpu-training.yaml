name: cpu-training
question: Does RMSNorm's backward pass on a CPU beat the fastest baseline, in each type?
ops: [rmsnorm]
shapes: [17x65, 257x1538, 1024x4097]
dtypes: [float32, float16, bfloat16]
# Our backward pass finds each row's scale again, so `both` compares all alike.
passes: [both]
boundaries: [e2e]
variants:
  ours: {kernel: cpu}
  inductor: {baseline: inductor}
  torch: {baseline: torch}
  copy: {baseline: copy}
compare: [ours/inductor, ours/torch, ours/copy]
protocol: {rounds: 9, blocks: 8}
