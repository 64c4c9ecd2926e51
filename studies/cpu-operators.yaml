name: cpu-operators
question: Do the row and elementwise kernels beat Inductor on ragged rows, and what does contiguous access give?
ops: [
  rmsnorm, layernorm, softmax, masked_softmax, swiglu, gelu_residual, add_gelu, rope,
  add_rmsnorm, cross_entropy, cross_entropy_grad]
shapes:
  rmsnorm: &native [17x65, 257x1538, 1024x4097, 137x1023, 513x2051]
  layernorm: *native
  softmax: *native
  masked_softmax: [17x65, 257x1538, 1024x4097, 137x1023, 513x2051, 2051x513]
  swiglu: *native
  gelu_residual: *native
  add_gelu: *native
  rope: *native
  add_rmsnorm: *native
  cross_entropy: *native
  cross_entropy_grad: *native
controls: [129x768]
boundaries: [native]
variants:
  off: {kernel: cpu, params: {contiguous: false}}
  on: {kernel: cpu, params: {contiguous: true}}
  inductor: {baseline: inductor}
  copy: {baseline: copy}
identical: [on, off]
compare: [on/off, on/inductor, on/copy]
protocol: {rounds: 9, blocks: 10}
