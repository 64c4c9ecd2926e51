# First: c++ -O3 -o rmsnorm rmsnorm.cpp
name: program-cpp
question: Do partial sums make the program's RMSNorm faster?
ops: [rmsnorm]
shapes: [17x65, 137x1023]
variants:
  off: {command: [./rmsnorm], env: {SPLIT_SUM: 0}}
  on: {command: [./rmsnorm], env: {SPLIT_SUM: 1}}
compare: [on/off]
