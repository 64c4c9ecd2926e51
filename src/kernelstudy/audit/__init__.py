"""Check a run folder, without trusting any stored conclusion or running any code from it."""
