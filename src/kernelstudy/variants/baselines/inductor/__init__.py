"""`baseline: inductor`: torch.compile. At the `native` boundary, only its kernels are timed."""
