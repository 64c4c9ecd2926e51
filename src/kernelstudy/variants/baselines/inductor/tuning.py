"""Hold the GPU's lock while Inductor tunes, since other work would disturb its timings."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from kernelstudy.base.frameworks import torch_private
from kernelstudy.variants.gpu_lock import holding_the_gpu


@contextmanager
def tuning_alone(compiles_as_it_tunes: bool) -> Iterator[None]:
    """Take the lock when a graph first times a config, and keep it until that graph returns.

    Taking it for each config would be slow: each time may mean seconds of waiting for another
    `Judge`, and a model has hundreds of configs. With `compiles_as_it_tunes`, the lock is still
    released after each timing, so that it is not held while compiling.
    """
    held, is_held, keeps = ExitStack(), False, False

    def give_back() -> None:
        nonlocal is_held
        if not keeps:
            is_held = False
            held.close()

    @contextmanager
    def timing() -> Iterator[None]:
        nonlocal is_held
        if not is_held:
            held.enter_context(holding_the_gpu(alone=True))
            is_held = True
        try:
            yield
        finally:
            give_back()

    @contextmanager
    def graph() -> Iterator[None]:
        nonlocal keeps
        keeps = not compiles_as_it_tunes
        try:
            yield
        finally:
            keeps = False
            give_back()

    with torch_private.tuning_within(timing), torch_private.running_graphs_within(graph):
        yield
