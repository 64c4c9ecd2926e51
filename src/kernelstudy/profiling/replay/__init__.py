"""From the calls of an entry to a study that makes them again, on seeded values."""
