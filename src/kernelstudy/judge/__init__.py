"""Give each candidate for a problem a verdict: as a study, or through a warm `Judge`."""
