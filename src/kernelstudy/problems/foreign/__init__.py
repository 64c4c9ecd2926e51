"""Operators from problems in other tools' formats. torch is imported only when one is run."""
