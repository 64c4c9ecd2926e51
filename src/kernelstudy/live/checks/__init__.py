"""What the variants' results are checked against, and how far off they may be."""
