"""`judge`: write a study of some candidates for a problem, run it, and give each a verdict."""
