name: mlx-cuda-elementwise
question: Through the Metal kernels' launcher and timer, does add_gelu reach a GPU's memory limit?
device: cuda
ops: [add_gelu]
shapes: [16777216, 16777217]
dtypes: [float16]
boundaries: [e2e]
variants:
  default: {python: "../kernels/metal/add_gelu_cuda.py:add_gelu", arrays: mlx}
  one-element:
    {python: "../kernels/metal/add_gelu_cuda.py:add_gelu", arrays: mlx, params: {n_per: 1}}
  fast-tanh:
    {python: "../kernels/metal/add_gelu_cuda.py:add_gelu", arrays: mlx, params: {tanh: fast}}
  mlx: {baseline: mlx}
  mlx-compile: {baseline: mlx-compile}
  copy: {baseline: copy}
compare:
  [default/mlx, default/mlx-compile, default/copy, default/one-element, fast-tanh/default]
protocol: {rounds: 6, blocks: 10}
