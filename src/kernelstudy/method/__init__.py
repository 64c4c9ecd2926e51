"""Seeds, schedule, statistics and stopping: pure functions, which the audit applies again."""
