name: gpt2-training
question: What do our layer norm and cross-entropy save in a training step of GPT-2?
device: cuda
ops: [gpt2.py]
shapes: [4x1024x12x768x50257]
dtypes: [bfloat16]
passes: [both]
boundaries: [e2e]
variants:
  ours: {python: gpt2.py:ours}
  liger: {python: gpt2.py:liger}
  torch: {baseline: torch}
compare: [ours/torch, ours/liger]
protocol: {rounds: 6, blocks: 8}
