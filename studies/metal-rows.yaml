name: metal-rows
question: Does choosing a row kernel's form by width keep up with MLX at every width?
device: metal
ops: [softmax, masked_softmax, rmsnorm, layernorm]
shapes: [2048x1024, 2048x4096, 2048x4097, 2048x32000]
dtypes: [float16]
boundaries: [e2e]
variants:
  default: {kernel: metal}
  # A form is skipped where it cannot serve: registers past a width of 4096, three_pass for
  # rmsnorm, and two_pass for layernorm.
  three-pass: {kernel: metal, params: {form: three_pass}}
  two-pass: {kernel: metal, params: {form: two_pass}}
  registers: {kernel: metal, params: {form: registers}}
  mlx: {baseline: mlx}
  mlx-compile: {baseline: mlx-compile}
  copy: {baseline: copy}
compare:
  [default/mlx, default/mlx-compile, default/copy, three-pass/mlx, two-pass/mlx, registers/mlx]
