"""`capture`: where a step of a model spends its time, and a study of what matters most."""
