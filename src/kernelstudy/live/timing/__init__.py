"""Run the engine's checks and timing in the caller's process, and leave the process unchanged."""
