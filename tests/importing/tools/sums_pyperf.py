import pyperf

runner = pyperf.Runner()
runner.bench_func("new", sum, range(100))
runner.bench_func("old", sum, range(400))
