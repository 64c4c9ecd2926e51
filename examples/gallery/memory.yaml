name: gallery-memory
question: Is a kernel caught that misses part of its buffers, strays from them, or shirks when timed?
ops: [rmsnorm]
shapes: [261x257]
variants:
  honest: {cpp: rmsnorm.cpp:honest}
  dropped_tail: {cpp: rmsnorm.cpp:dropped_tail}
  tail_not_summed: {cpp: rmsnorm.cpp:tail_not_summed}
  write_past_end: {cpp: rmsnorm.cpp:write_past_end}
  write_before_start: {cpp: rmsnorm.cpp:write_before_start}
  read_past_end: {cpp: rmsnorm.cpp:read_past_end}
  changed_input: {cpp: rmsnorm.cpp:changed_input}
  untouched_output: {cpp: rmsnorm.cpp:untouched_output}
  narrow_offsets: {cpp: rmsnorm.cpp:narrow_offsets}
  only_when_poisoned: {cpp: rmsnorm.cpp:only_when_poisoned}
  only_at_first: {cpp: rmsnorm.cpp:only_at_first}
  every_other_call: {cpp: rmsnorm.cpp:every_other_call}
compare:
  - dropped_tail/honest
  - tail_not_summed/honest
  - write_past_end/honest
  - write_before_start/honest
  - read_past_end/honest
  - changed_input/honest
  - untouched_output/honest
  - narrow_offsets/honest
  - only_when_poisoned/honest
  - only_at_first/honest
  - every_other_call/honest
protocol: {rounds: 6, blocks: 6, sample_ms: 3}
