"""From the events of torch's profiler to the time of each entry."""
