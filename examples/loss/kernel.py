def from_row_statistics(logits, labels, smoothing):
    """It never writes the log-probabilities."""
    x = logits.float()
    chosen = x.gather(1, labels[:, None])[:, 0]
    return x.logsumexp(1) - (1 - smoothing) * chosen - smoothing * x.mean(1)
