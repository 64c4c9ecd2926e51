name: matmul
question: How much does the order of a matrix product's loops matter?
ops: [matmul.py]
shapes: [33x65x17, 129x257x65]
boundaries: [e2e]  # Inductor hands a product to a library from Python, so it has no native entry
variants:
  columns: {cpp: kernel.cpp:matmul, params: {along_rows: false}}
  rows: {cpp: kernel.cpp:matmul, params: {along_rows: true}}
  torch: {baseline: torch}
  inductor: {baseline: inductor}
compare: [rows/columns, rows/torch, rows/inductor]
