"""Whether a variant is right. Nothing here gives a time that is reported."""
