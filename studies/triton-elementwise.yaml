name: triton-elementwise
question: Do the elementwise kernels run at the speed of a copy, at odd sizes too?
device: cuda
ops: [add_gelu, gelu_residual, swiglu]
shapes: [16777216, 16777217, 16384x4097]
dtypes: [bfloat16]
boundaries: [native, e2e]
variants:
  ours: {kernel: triton}
  inductor: {baseline: inductor}
  autotuned: {baseline: inductor, params: {mode: max-autotune}}
  torch: {baseline: torch}
  liger: {baseline: liger}
  mlx: {baseline: mlx-compile}
  copy: {baseline: copy}
compare: [ours/inductor, ours/autotuned, ours/torch, ours/liger, ours/mlx, ours/copy]
protocol: {rounds: 6, blocks: 8}
