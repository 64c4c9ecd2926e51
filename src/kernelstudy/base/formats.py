"""The format that this release writes. It reads every earlier one too."""

FORMAT = 2
