"""Judge candidate kernels for a problem: from the command line, or through a `Judge`."""
