"""Studies, cases, problems and records, as plain data."""
