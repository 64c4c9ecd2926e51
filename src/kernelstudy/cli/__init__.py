"""The commands: one file each. A command imports what it needs only when it runs."""
