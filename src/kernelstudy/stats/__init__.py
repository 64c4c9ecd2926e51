"""Pure functions from samples to ratios and verdicts."""
