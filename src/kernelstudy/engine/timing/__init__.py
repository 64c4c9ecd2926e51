"""Time the variants: choose the calls in a sample and a baseline's form, and run the rounds."""
