"""Run the compilers, and keep the code that they generate."""
