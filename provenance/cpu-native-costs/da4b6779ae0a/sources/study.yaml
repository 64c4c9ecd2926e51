name: cpu-native-costs
question: What does each kind of access and arithmetic cost on one core?
ops: [rmsnorm, softmax, swiglu, rope]
# Shapes of one width share their builds, so the rows reach each level of cache at little cost.
shapes:
  rmsnorm: [600x3, 21x13, 900x13, 9x75, 250x75, 8x1101, 100x1101, 1500x1101]
  softmax: [300x6, 20000x6, 40x27, 6x333, 90x333, 1400x333]
  swiglu: [7x5, 3000x5, 19x150, 4000x150]
  rope: [500x10, 12x92, 200x92, 9000x92]
boundaries: [native]
variants:
  swept:
    kernel: cpu
    params: {grain: 1/1}
    sweep:
      mapping: [shared_row, row_per_lane]
      width: [2, 4, 8, 16]
      contiguous: [true, false]
  rules: {kernel: cpu}
compare: [swept/rules]
protocol: {rounds: 3, blocks: 6, sample_ms: 0.5, selection_rounds: 3, selection_blocks: 5}
