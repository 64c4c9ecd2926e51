name: gallery-backward
question: Is a backward pass caught that is right only straight after its forward pass, on a dense gradient?
ops: [product.py]
shapes: [6x5x8]
passes: [backward, both]
variants:
  honest: {python: uses.py:own_backward}
  overwrites_gradient: {python: uses.py:overwrites_gradient, inplace: [grad_output]}
  shares_a_workspace: {python: uses.py:shares_a_workspace}
  ignores_gradient_strides: {python: uses.py:ignores_gradient_strides}
  ignores_a_stride_of_zero: {python: uses.py:ignores_a_stride_of_zero}
compare:
  - overwrites_gradient/honest
  - shares_a_workspace/honest
  - ignores_gradient_strides/honest
  - ignores_a_stride_of_zero/honest
protocol: {rounds: 6, blocks: 6, sample_ms: 0.05}
