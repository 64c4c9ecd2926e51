"""Every use of a private part of Triton. Importing this does not import Triton."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest import mock

from kernelstudy.base.frameworks.private_names import find, reading, replaced

_KERNEL, _TUNER = "triton.compiler:CompiledKernel", "triton.runtime.autotuner:Autotuner"


def warm_up_launcher() -> None:
    """Do the hashing and imports of Triton's first launch now, so that forks inherit them."""
    find("triton.runtime.cache:triton_key")()
    find("triton.experimental.gluon.nvidia.hopper:TensorDescriptor")


@contextmanager
def watching_launches(watch: Callable[[Any], None]) -> Iterator[None]:
    """Within this context, call `watch` with each compiled Triton kernel that is launched."""
    announce = find(f"{_KERNEL}.launch_metadata")  # called for every launch that has a hook
    hooks = find("triton.knobs:runtime.launch_enter_hook")

    def watched(kernel: Any, *arguments: Any, **options: Any) -> Any:
        watch(kernel)
        return announce(kernel, *arguments, **options)

    def listen(metadata: Any) -> None:
        """An empty hook. kernelstudy's fast launcher calls `launch_metadata` only if one is set."""

    hooks.add(listen)
    try:
        with replaced(f"{_KERNEL}.launch_metadata", watched):
            yield
    finally:
        hooks.remove(listen)


def ptx_of(kernel: Any) -> str:
    with reading(f"{_KERNEL}.asm"):
        return str(kernel.asm["ptx"])


def local_bytes(kernel: Any) -> tuple[tuple[str, int], int]:
    """Return ((name, registers), bytes of local memory per thread) of a launched kernel."""
    with reading(f"{_KERNEL}.n_spills"):  # n_spills counts 32-bit words
        return (kernel.name, kernel.n_regs), 4 * kernel.n_spills


@contextmanager
def watching_autotune(
    time: Callable[..., Any], watch: Callable[[dict[str, Any]], None]
) -> Iterator[None]:
    """Intercept `triton.autotune`, and pass each winning config's values to `watch`.

    Each config is timed by `time(timer, call, **options)`, where `timer` is Triton's own.
    """
    bench, run = find(f"{_TUNER}._bench"), find(f"{_TUNER}.run")

    def timed(tuner: Any, *arguments: Any, **options: Any) -> Any:
        with reading(f"{_TUNER}.do_bench"):
            timer = tuner.do_bench
        with mock.patch.object(tuner, "do_bench", partial(time, timer)):
            return bench(tuner, *arguments, **options)

    def watched(tuner: Any, *arguments: Any, **options: Any) -> Any:
        result = run(tuner, *arguments, **options)
        with reading(f"{_TUNER}.best_config"):
            values = tuner.best_config.kwargs | {"num_warps": tuner.best_config.num_warps}
        watch(values)
        return result

    with replaced(f"{_TUNER}._bench", timed), replaced(f"{_TUNER}.run", watched):
        yield
