"""Time the variants, after choosing the calls per sample and each baseline's fastest version."""
