name: custom-backward
question: Does recomputing the tanh save time or memory over autograd?
ops: [softcap.py]
shapes: [64x1025]
passes: [forward, backward, both]
variants:
  custom: {python: kernel.py:softcap}
  torch: {baseline: torch}
compare: [custom/torch]
