"""`baseline: inductor`: torch.compile, and its generated code alone at the `native` boundary."""
