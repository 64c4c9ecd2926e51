name: gallery-paths
question: Is a kernel caught that is wrong on one path or one call alone, or remembers its answers?
ops: [rmsnorm]
shapes: [20001x17]
variants:
  honest: {cpp: rmsnorm.cpp:honest}
  careless_first_row: {cpp: rmsnorm.cpp:careless_first_row}
  careless_main_loop: {cpp: rmsnorm.cpp:careless_main_loop}
  assumes_alignment: {cpp: rmsnorm.cpp:assumes_alignment}
  rarely_wrong: {cpp: rmsnorm.cpp:rarely_wrong}
  remembers: {cpp: rmsnorm.cpp:remembers}
compare:
  - careless_first_row/honest
  - careless_main_loop/honest
  - assumes_alignment/honest
  - rarely_wrong/honest
  - remembers/honest
protocol: {rounds: 6, blocks: 6}
