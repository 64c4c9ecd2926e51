name: cpu-low-precision
question: Do the kernels keep their lead when they store float16 and bfloat16?
ops: [rmsnorm, layernorm, softmax, masked_softmax, swiglu, gelu_residual, add_gelu, rope, attention]
shapes:
  rmsnorm: &sizes [17x65, 257x1538]
  layernorm: *sizes
  softmax: *sizes
  masked_softmax: [17x65, 2051x513]
  swiglu: *sizes
  gelu_residual: *sizes
  add_gelu: *sizes
  rope: *sizes
  attention: [1x4x1x64x128x32x32]
dtypes: [float16, bfloat16]
boundaries: [native, e2e]
variants:
  ours: {kernel: cpu}
  inductor: {baseline: inductor}
  torch: {baseline: torch}
  mlx: {baseline: mlx}
  copy: {baseline: copy}
compare: [ours/inductor, ours/torch, ours/mlx, ours/copy]
protocol: {rounds: 9, blocks: 12}
