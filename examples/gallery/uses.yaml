name: gallery-uses
question: Is a function caught that is right only once, on dense tensors of one shape?
ops: [product.py]
shapes: [6x5x8, 6x5x12]
variants:
  honest: {python: uses.py:honest}
  refuses_views: {python: uses.py:refuses_views}
  plans_by_shape: {python: uses.py:plans_by_shape}
  waives_slices: {python: uses.py:ignores_row_stride, waive: {column-slice: rows are always dense}}
  breaks_its_promise: {python: uses.py:refuses_views, strided: true}
  ignores_row_stride: {python: uses.py:ignores_row_stride}
  ignores_column_stride: {python: uses.py:ignores_column_stride}
  returns_one_buffer: {python: uses.py:returns_one_buffer}
  keeps_its_input: {python: uses.py:keeps_its_input}
  plans_by_rows: {python: uses.py:plans_by_rows}
compare:
  - refuses_views/honest
  - plans_by_shape/honest
  - waives_slices/honest
  - breaks_its_promise/honest
  - ignores_row_stride/honest
  - ignores_column_stride/honest
  - returns_one_buffer/honest
  - keeps_its_input/honest
  - plans_by_rows/honest
protocol: {rounds: 6, blocks: 6, sample_ms: 0.05}
