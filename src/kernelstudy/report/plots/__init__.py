"""What each plot shows, and its drawing with matplotlib."""
