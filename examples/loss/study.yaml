name: loss
question: Is a smoothed loss faster from three statistics of each row?
ops: [smoothed_loss.py]
shapes: [32x4099]
dtypes: [float32, bfloat16]
variants:
  statistics: {python: kernel.py:from_row_statistics}
  torch: {baseline: torch}
compare: [statistics/torch]
