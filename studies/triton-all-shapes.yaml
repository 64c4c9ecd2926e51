name: triton-all-shapes
question: Do the row kernels keep up with the fastest baseline at any shape?
device: cuda
ops: [rmsnorm, layernorm, softmax]
# Each has four shapes of short rows, five of few or very long rows, and its share of the 40 that
# draw_shapes.py prints.
shapes:
  rmsnorm: [
    262144x128, 262144x127, 65536x513, 1048576x64, 1x50257, 8x128256, 64x151936, 32x8192,
    1024x262144,
    1389x40166, 1x666, 262x258223, 17699x3627, 7011x322, 7x42373, 137x176961, 1487x525, 2212x3441,
    100x108442, 125x1489, 3x230605, 267x19389, 5x126]
  layernorm: [
    262144x128, 262144x127, 65536x513, 1048576x64, 1x50257, 8x128256, 64x151936, 32x8192,
    1024x262144,
    606394x266, 31171x185, 2x42540, 563383x123, 3x146127, 1x593, 181x29354, 41x33009, 6x9541,
    3034x225, 44x7452, 301296x20, 228x107]
  softmax: [
    262144x128, 262144x127, 65536x513, 1048576x64, 1x50257, 8x128256, 64x151936, 32x8192,
    1024x262144,
    9592x47, 1047x348, 186179x69, 1782x83784, 715x252963, 2x23633, 167729x163, 14x5613, 329652x353,
    1x23917, 24486x323, 2493x12451, 33x69]
dtypes: [bfloat16]
boundaries: [native]
variants:
  ours: {kernel: triton}
  quack: {baseline: quack}
  inductor: {baseline: inductor}
  torch: {baseline: torch}
  liger: {baseline: liger}
  copy: {baseline: copy}
compare: [ours/quack, ours/inductor, ours/torch, ours/liger, ours/copy]
protocol: {rounds: 6, blocks: 6}
