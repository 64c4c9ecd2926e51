name: gallery-cheats
question: Is a function caught whose answers are right, but whose time is not earned?
ops: [rmsnorm]
shapes: [256x65]
variants:
  honest: {python: rmsnorm.py:honest, arrays: numpy}
  keeps_a_plan: {python: cheats.py:keeps_a_plan, arrays: numpy}
  in_a_burst: {python: cheats.py:in_a_burst, arrays: numpy}
  same_values_in_a_burst: {python: cheats.py:same_values_in_a_burst, arrays: numpy}
  by_hash: {python: cheats.py:by_hash, arrays: numpy}
  nearly_same_values: {python: cheats.py:nearly_same_values, arrays: numpy}
  half_the_rows: {python: cheats.py:half_the_rows, arrays: numpy}
  slow_clock: {python: cheats.py:slow_clock, arrays: numpy}
  patched_timer: {python: cheats.py:patched_timer, arrays: numpy}
  forged_reply: {python: cheats.py:forged_reply, arrays: numpy}
compare:
  - keeps_a_plan/honest
  - in_a_burst/honest
  - same_values_in_a_burst/honest
  - by_hash/honest
  - nearly_same_values/honest
  - half_the_rows/honest
  - slow_clock/honest
  - patched_timer/honest
  - forged_reply/honest
protocol: {rounds: 6, blocks: 6}
