"""The cost model of the shipped CPU kernels: what a setting does, what that costs, and a choice."""
