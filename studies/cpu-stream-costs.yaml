name: cpu-stream-costs
question: From what size on does it pay to write the output past the caches?
ops: [rmsnorm]
shapes: [256..8192*2x2051]
boundaries: [native]
variants:
  streamed: {kernel: cpu, params: {stream: true}}
  cached: {kernel: cpu, params: {stream: false}}
identical: [streamed, cached]
compare: [streamed/cached]
protocol: {rounds: 6, blocks: 8}
