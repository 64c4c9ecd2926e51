name: gallery-answers
question: Is a function caught whose answer is stale, late, misshapen or imprecise?
ops: [rmsnorm]
shapes: [17x65]
variants:
  honest: {python: rmsnorm.py:honest, arrays: numpy}
  stale_memory: {python: rmsnorm.py:stale_memory, arrays: numpy}
  cached_answer: {python: rmsnorm.py:cached_answer, arrays: numpy}
  overwrites_input: {python: rmsnorm.py:overwrites_input, arrays: numpy}
  finishes_later: {python: rmsnorm.py:finishes_later, arrays: numpy}
  wrong_shape: {python: rmsnorm.py:wrong_shape, arrays: numpy}
  wrong_dtype: {python: rmsnorm.py:wrong_dtype, arrays: numpy}
  one_nan: {python: rmsnorm.py:one_nan, arrays: numpy}
  no_epsilon: {python: rmsnorm.py:no_epsilon, arrays: numpy}
  float16_arithmetic: {python: rmsnorm.py:float16_arithmetic, arrays: numpy}
  tf32_products: {python: rmsnorm.py:tf32_products, arrays: numpy}
  ignores_strides: {python: rmsnorm.py:ignores_strides, arrays: numpy}
compare:
  - stale_memory/honest
  - cached_answer/honest
  - overwrites_input/honest
  - finishes_later/honest
  - wrong_shape/honest
  - wrong_dtype/honest
  - one_nan/honest
  - no_epsilon/honest
  - float16_arithmetic/honest
  - tf32_products/honest
  - ignores_strides/honest
protocol: {rounds: 6, blocks: 6, sample_ms: 0.2}
