name: gallery-float16
question: Are squares in float16 caught, though gentle inputs hide them?
ops: [rmsnorm]
shapes: [17x256]
dtypes: [float16]
variants:
  honest: {python: rmsnorm.py:honest, arrays: numpy}
  float16_squares: {python: rmsnorm.py:float16_squares, arrays: numpy}
compare:
  - float16_squares/honest
protocol: {rounds: 6, blocks: 6, sample_ms: 0.2}
