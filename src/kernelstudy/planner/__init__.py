"""A cost model of the shipped CPU kernels: it predicts each setting's time, and picks the best."""
