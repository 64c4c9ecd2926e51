"""Take the engine's steps in the caller's process, and leave that process as it was."""
