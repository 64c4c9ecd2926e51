name: gallery-crashes
question: Does a variant that brings its process down fail alone?
ops: [rmsnorm]
shapes: [17x65]
variants:
  honest: {cpp: rmsnorm.cpp:honest}
  segfault: {cpp: rmsnorm.cpp:segfault}
  hang: {cpp: rmsnorm.cpp:hang}
  endless_thread: {cpp: rmsnorm.cpp:endless_thread}
  exhausts_memory: {python: rmsnorm.py:exhausts_memory, arrays: numpy}
compare:
  - segfault/honest
  - hang/honest
  - endless_thread/honest
  - exhausts_memory/honest
protocol: {rounds: 6, blocks: 6, sample_ms: 0.2, timeout_s: 4}
