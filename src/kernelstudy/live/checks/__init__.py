"""What the variants are checked against, and how far from it they may be."""
