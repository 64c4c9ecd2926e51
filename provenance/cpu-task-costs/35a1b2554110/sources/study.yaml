name: cpu-task-costs
question: What does it cost to wake the threads, to share the machine among them, and to call?
ops: [rmsnorm, softmax]
shapes:
  rmsnorm: [64x75, 256x75, 640x75, 2048x75, 12800x75, 64000x75]
  softmax: [64x27, 192x27, 512x27, 1920x27, 12800x27, 102400x27]
boundaries: [native, e2e]
threads: [all]
variants:
  swept:
    kernel: cpu
    params: {mapping: shared_row, width: 8, contiguous: true}
    sweep: {grain: [1/1, 1/2, 1/4, 1/8, 1/16, 1/64]}
  rules: {kernel: cpu}
compare: [swept/rules]
protocol: {rounds: 3, blocks: 6, sample_ms: 0.5, selection_rounds: 3, selection_blocks: 8}
