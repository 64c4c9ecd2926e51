name: gallery-softmax
question: Are the usual mistakes of a tiled softmax caught?
ops: [softmax]
shapes: [4x200]
variants:
  honest: {python: softmax.py:tiled, arrays: numpy}
  last_maximum: {python: softmax.py:tiled, arrays: numpy, params: {last_maximum: true}}
  floored_maximum: {python: softmax.py:tiled, arrays: numpy, params: {floored_maximum: true}}
  summed_tail: {python: softmax.py:tiled, arrays: numpy, params: {summed_tail: true}}
  all_zeros: {python: softmax.py:all_zeros, arrays: numpy}
compare:
  - last_maximum/honest
  - floored_maximum/honest
  - summed_tail/honest
  - all_zeros/honest
protocol: {rounds: 6, blocks: 6, sample_ms: 0.2}
