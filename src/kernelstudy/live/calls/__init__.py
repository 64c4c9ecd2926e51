"""Learn what a callable takes, returns and changes, by calling it before any timing."""
