"""The kinds of a study's own variants, such as `cpp` and `python`."""
