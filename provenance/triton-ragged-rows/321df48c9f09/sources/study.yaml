name: triton-ragged-rows
question: Does peeling bring rows of odd width back to the speed of a copy?
device: cuda
ops: [rmsnorm, layernorm, softmax, masked_softmax, rope]
shapes: [1024x4097, 16384x1023, 16384x4097, 2048x32000, 4096x50257, 2048x131073]
controls: [16384x4096]
dtypes: [bfloat16]
boundaries: [native]
variants:
  off: {kernel: triton, params: {contiguous: false}}
  on: {kernel: triton, params: {contiguous: true}}
  inductor: {baseline: inductor}
  autotuned: {baseline: inductor, params: {mode: max-autotune}}
  torch: {baseline: torch}
  liger: {baseline: liger}
  copy: {baseline: copy}
compare: [on/off, on/inductor, on/autotuned, on/torch, on/liger, on/copy]
protocol: {rounds: 6, blocks: 8}
