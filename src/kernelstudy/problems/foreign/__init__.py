"""Operators from problems in other tools' formats. Only running one imports torch."""
