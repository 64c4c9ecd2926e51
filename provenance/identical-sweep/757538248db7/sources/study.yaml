name: identical-sweep
question: Does the best of 20 identical settings pass for faster than the same code unswept?
ops: [rmsnorm, softmax]
shapes: [17x65, 64x256, 129x769, 137x1023, 257x1538]
boundaries: [native, e2e]
variants:
  swept:
    kernel: cpu
    # No kernel reads this param.
    sweep: {unread: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20]}
  plain: {kernel: cpu}
compare: [swept/plain]
