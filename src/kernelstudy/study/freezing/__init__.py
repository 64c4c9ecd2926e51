"""Find all that a study is made from, and take the snapshot that a run is built from."""
