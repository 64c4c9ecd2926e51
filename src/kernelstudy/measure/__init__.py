"""The schedule, the round worker, and its supervisor."""
