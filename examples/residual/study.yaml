name: residual
question: Does one pass over each row beat an addition and a layer norm?
ops: [add_layernorm.py]
shapes: [129x769]
boundaries: [e2e]
variants:
  fused: {cpp: kernel.cpp:add_layernorm}
  torch: {baseline: torch}
compare: [fused/torch]
