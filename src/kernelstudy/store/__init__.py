"""The run folder: its layout, reading it, and sealing it."""
