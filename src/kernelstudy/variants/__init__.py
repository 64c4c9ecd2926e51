"""The kinds of variant and the baselines: how each is built, loaded and called."""
