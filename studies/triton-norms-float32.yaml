name: triton-norms-float32
question: Do the norms and softmax keep up with the fastest baseline on ragged rows, in float32?
device: cuda
ops: [rmsnorm, layernorm, softmax]
shapes: [1024x4097, 16384x1023, 16384x4096, 16384x4097, 2048x32000, 4096x50257, 2048x131073]
dtypes: [float32]
boundaries: [native]
variants:
  ours: {kernel: triton}
  quack: {baseline: quack}
  inductor: {baseline: inductor}
  autotuned: {baseline: inductor, params: {mode: max-autotune}}
  torch: {baseline: torch}
  liger: {baseline: liger}
  copy: {baseline: copy}
compare: [ours/quack, ours/inductor, ours/autotuned, ours/torch, ours/liger, ours/copy]
protocol: {rounds: 6, blocks: 6}
