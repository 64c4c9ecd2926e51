"""Read a trace of torch's profiler, and work out the time of each operator or module."""
