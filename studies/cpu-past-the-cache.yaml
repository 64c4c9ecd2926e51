name: cpu-past-the-cache
question: Once the output outgrows the last cache, do streaming stores keep up with a copy?
ops: [rmsnorm, layernorm, rope]
shapes: [1024x4097, 4096x4097, 6007x3002, 16384x4097]
boundaries: [native]
variants:
  ours: {kernel: cpu}
  cached: {kernel: cpu, params: {stream: false}}
  copy: {baseline: copy}
identical: [ours, cached]
compare: [ours/cached, ours/copy]
protocol: {rounds: 6, blocks: 8}
