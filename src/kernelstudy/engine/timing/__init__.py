"""How long a variant takes: the pilot's choices, and the rounds."""
