"""The baselines, such as torch and Liger-Kernel, with one module or package for each."""
