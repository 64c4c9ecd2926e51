name: metal-elementwise
question: Does a fused elementwise kernel reach the memory limit, and does mx.compile?
device: metal
ops: [add_gelu, gelu_residual, swiglu, rope]
shapes:
  add_gelu: [16777216, 16777217]
  gelu_residual: [16777216, 16777217]
  swiglu: [16777216, 16777217]
  rope: [4096x4096, 4096x4098]
dtypes: [float16]
boundaries: [e2e]
variants:
  default: {kernel: metal}
  one-element: {kernel: metal, params: {n_per: 1}}
  fast-tanh: {kernel: {add_gelu: metal, gelu_residual: metal}, params: {tanh: fast}}
  mlx: {baseline: mlx}
  mlx-compile: {baseline: mlx-compile}
  copy: {baseline: copy}
compare:
  [default/mlx, default/mlx-compile, default/copy, default/one-element, fast-tanh/default]
