name: gallery-witnesses
question: Do honest implementations pass the checks that the planted faults fail?
ops: [rmsnorm]
shapes: [17x65]
variants:
  honest: {cpp: rmsnorm.cpp:honest}
  numpy: {python: rmsnorm.py:honest, arrays: numpy}
  torch: {baseline: torch}
  mlx: {baseline: mlx}
  inductor: {baseline: inductor}
compare:
  - numpy/honest
  - torch/honest
  - mlx/honest
  - inductor/honest
protocol: {rounds: 6, blocks: 6, sample_ms: 0.2}
