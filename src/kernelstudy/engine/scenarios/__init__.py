"""Scenarios: untimed calls with edge-case values or unusual uses, checked by the oracle."""
