"""The samples of a run that another tool timed, and the plan that is derived from them."""
