"""The samples of a run that was timed elsewhere, and the plan that follows from them."""
