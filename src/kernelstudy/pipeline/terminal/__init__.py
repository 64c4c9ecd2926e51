"""What a command prints other than results: progress, estimates, notices and `doctor`."""
