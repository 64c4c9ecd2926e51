name: triton-long-softmax
question: Which form of softmax serves a row that outgrows the registers?
device: cuda
ops: [softmax]
shapes: [16384x4097, 2048x32000, 4096x50257, 2048x131073]
dtypes: [bfloat16]
boundaries: [native]
variants:
  default: {kernel: triton}
  registers: {kernel: triton, params: {form: registers}}
  three-loops: {kernel: triton, params: {form: three_loops}}
  two-loops: {kernel: triton, params: {form: two_loops}}
  inductor: {baseline: inductor}
  autotuned: {baseline: inductor, params: {mode: max-autotune}}
  torch: {baseline: torch}
  liger: {baseline: liger}
  copy: {baseline: copy}
compare:
  - default/inductor
  - default/autotuned
  - default/torch
  - default/liger
  - default/copy
  - registers/default
  - three-loops/default
  - two-loops/default
protocol: {rounds: 6, blocks: 20}
