name: triton-launch-sweep
question: How much does the launch matter to add_gelu, and does triton.autotune find the best one?
device: cuda
ops: [add_gelu]
shapes: [257x1538, 16777217, 16384x4097]
dtypes: [bfloat16]
boundaries: [native]
variants:
  swept:
    kernel: triton
    sweep:
      BLOCK_SIZE: [256, 512, 1024, 2048, 4096, 8192]
      num_warps: [1, 2, 4, 8, 16]
  autotune: {python: ../kernels/triton/add_gelu_autotuned.py:add_gelu}
  default: {kernel: triton}
  copy: {baseline: copy}
compare: [swept/autotune, swept/default, swept/copy, default/copy]
protocol: {rounds: 6, blocks: 20, selection_rounds: 3}
