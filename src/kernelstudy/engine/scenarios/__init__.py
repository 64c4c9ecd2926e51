"""Scenarios: calls that a user could make, after which a variant must agree with the oracle."""
