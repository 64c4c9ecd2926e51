name: program-python
question: Does einsum make the program's RMSNorm faster?
ops: [rmsnorm]
shapes: [17x65, 137x1023]
boundaries: [e2e]
variants:
  off: {command: [python, rmsnorm.py], env: {EINSUM: 0}}
  on: {command: [python, rmsnorm.py], env: {EINSUM: 1}}
compare: [on/off]
