name: cpu-planner-threads
question: On many cores, does the planner wake as many threads as the work can pay for?
# Held out as in cpu-planner. `contiguous: false` is left to that study, to make room for more grains.
ops: [rmsnorm, softmax, swiglu, layernorm, masked_softmax, add_gelu]
shapes:
  rmsnorm: [17x65, 1201x65, 5003x65, 30011x65]
  softmax: [3x1023, 29x1023, 113x1023, 1021x1023]
  swiglu: [17x65, 503x65, 3001x65, 20011x65]
  layernorm: [5x2051, 41x2051, 173x2051, 1009x2051]
  masked_softmax: [17x769, 129x769, 509x769, 2051x769]
  add_gelu: [17x65, 401x65, 2503x65, 16001x65]
boundaries: [e2e]
threads: [all]
variants:
  planner: {kernel: cpu, params: auto}
  rules: {kernel: cpu}
  best:
    kernel: cpu
    params: {contiguous: true}
    sweep:
      mapping: [shared_row, row_per_lane]
      width: [2, 4, 8, 16]
      grain: [1/1, 1/2, 1/4, 1/8, 1/16, 1/64]
compare: [planner/best, rules/best, planner/rules]
protocol: {rounds: 6, blocks: 16, selection_rounds: 3, selection_blocks: 6}
