name: calibration-allocator
question: Do variants that allocate differently compare as they do in a plain loop?
# calibration/plain_loops.py times the same pairs without kernelstudy.
ops: [calibration/allocating.py]
shapes: [2048x1024, 512x512]
variants:
  in_place: {python: calibration/allocating.py:in_place, arrays: numpy}
  temporaries: {python: calibration/allocating.py:temporaries, arrays: numpy}
  widened: {python: calibration/allocating.py:widened, arrays: numpy}
  joined: {python: calibration/allocating.py:joined, arrays: numpy}
  by_rows: {python: calibration/allocating.py:by_rows, arrays: numpy}
compare: [
  temporaries/by_rows, temporaries/widened, in_place/temporaries, in_place/widened, widened/by_rows,
  joined/by_rows, joined/widened,
]
protocol: {rounds: 18, blocks: 6}
