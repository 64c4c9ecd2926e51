name: cpu-end-to-end
question: Called as a user calls them, which mapping and how many threads serve each size?
ops: [rmsnorm, layernorm, softmax, masked_softmax, swiglu, gelu_residual, rope, attention]
shapes:
  rmsnorm: &sizes [3x63, 17x65, 64x256, 129x769, 257x1538, 1024x4097, 17x16384, 137x1023, 513x2051]
  layernorm: *sizes
  softmax: *sizes
  masked_softmax:
    [3x63, 17x65, 64x256, 129x769, 257x1538, 1024x4097, 17x16384, 137x1023, 513x2051, 2051x513]
  swiglu: *sizes
  gelu_residual: *sizes
  rope: *sizes
  attention: [1x4x2x16x32x16x16, 1x4x1x64x128x32x32, 2x8x2x257x1025x64x64]
boundaries: [e2e]
threads: [1, all]
variants:
  default: {kernel: cpu}
  one-thread: {kernel: cpu, threads: 1}
  shared-on: {kernel: cpu, params: {mapping: shared_row, contiguous: true}}
  shared-off: {kernel: cpu, params: {mapping: shared_row, contiguous: false}}
  lane-on: {kernel: cpu, params: {mapping: row_per_lane, contiguous: true}}
  lane-off: {kernel: cpu, params: {mapping: row_per_lane, contiguous: false}}
  inductor: {baseline: inductor}
  torch: {baseline: torch}
  mlx: {baseline: mlx}
  onnxruntime: {baseline: onnxruntime}
  copy: {baseline: copy}
identical: [[shared-on, shared-off], [lane-on, lane-off]]
compare:
  - default/inductor
  - default/torch
  - default/mlx
  - default/onnxruntime
  - default/one-thread
  - shared-on/shared-off
  - lane-on/lane-off
  - lane-on/shared-on
protocol: {rounds: 9, blocks: 12}
