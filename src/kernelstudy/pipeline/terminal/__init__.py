"""What a command tells its user, beside the results."""
