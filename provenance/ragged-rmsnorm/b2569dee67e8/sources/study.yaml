name: ragged-rmsnorm
question: Does contiguous access close the gap to Inductor on ragged rows?
ops: [rmsnorm]
shapes: [17x65, 257x1538, 1024x4097, 137x1023, 513x2051]
controls: [129x768]
boundaries: [native, e2e]
variants:
  off: {kernel: cpu, params: {contiguous: false}}
  on: {kernel: cpu, params: {contiguous: true}}
  inductor: {baseline: inductor}
  mlx: {baseline: mlx}
  torch: {baseline: torch}
  copy: {baseline: copy}
identical: [on, off]
compare: [on/off, on/inductor, on/mlx, on/torch, on/copy]
