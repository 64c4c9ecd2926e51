"""Read the JSON of other benchmarking tools, with one module for each tool."""
