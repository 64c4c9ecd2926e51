"""The two ends of a variant's own process: the engine's, and the variant's."""
