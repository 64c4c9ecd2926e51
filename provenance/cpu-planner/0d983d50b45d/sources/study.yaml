name: cpu-planner
question: How near does the planner come to the best setting, on sizes and operators that it never saw?
# Costs are fitted on the first four operators, at other sizes: see cpu-native-costs and cpu-task-costs.
ops: [rmsnorm, softmax, swiglu, rope, layernorm, masked_softmax, add_gelu, attention]
shapes:
  rmsnorm: [17x65, 701x65, 9001x65, 4099x2, 37x1538, 257x1538]
  softmax: [17x65, 211x65, 3001x65, 2003x5, 29x1023, 513x1023]
  swiglu: [17x65, 307x65, 8191x65]
  rope: [17x66, 409x66, 5003x66]
  layernorm: [17x65, 811x65, 3011x7, 19x2051, 513x2051]
  masked_softmax: [17x65, 1009x65, 129x769, 2051x769]
  add_gelu: [17x65, 251x65, 6007x65]
  attention: [1x4x2x16x32x16x16, 2x8x2x1x300x64x64, 1x4x1x64x128x32x32]
boundaries: [native, e2e]
threads: [all]
variants:
  planner: {kernel: cpu, params: auto}
  rules: {kernel: cpu}
  best:
    kernel: cpu
    sweep:
      mapping: [shared_row, row_per_lane]
      width: [2, 4, 8, 16]
      contiguous: [true, false]
      grain: [1/1, 1/2, 1/4, 1/8]
compare: [planner/best, rules/best, planner/rules]
protocol: {rounds: 10, blocks: 16, selection_blocks: 6}
