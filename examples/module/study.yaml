name: whole-module
question: Does folding the residual into the last product speed up an MLP block?
ops: [mlp.py]
shapes: [33x64x172]
passes: [forward, both]
variants:
  fused: {python: kernel.py:fused}
  torch: {baseline: torch}
compare: [fused/torch]
