"""Write a study that repeats the calls in a profile, on seeded values."""
