"""Seed the generators that all threads of a process share."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

# Hold this lock while setting the global random generators, or torch's global flags.
TURN = threading.RLock()


@contextmanager
def seeded(seed: int, device: str = "cpu") -> Iterator[None]:
    """Seed the global generators of torch, NumPy and Python, and restore them afterwards."""
    import torch

    gpus = [torch.cuda.current_device()] if device == "cuda" else []
    with TURN, torch.random.fork_rng(devices=gpus):
        states = random.getstate(), np.random.get_state()
        try:
            torch.default_generator.manual_seed(seed)
            if gpus:
                torch.cuda.manual_seed(seed)
            np.random.seed(seed % 2**32)
            random.seed(seed)
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])
