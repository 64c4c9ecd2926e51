"""Build a GPU baseline by calling it once, and skip the case if the baseline cannot run it."""

import re
import warnings

from kernelstudy.base.errors import MissingError
from kernelstudy.base.scrub import scrub
from kernelstudy.model.records import Build
from kernelstudy.variants.calls.functions import Function
from kernelstudy.variants.definition import Task
from kernelstudy.variants.failures import Skip, is_full_disk, is_out_of_memory
from kernelstudy.variants.toolchains.ptx import launched_ptx

_REASON_CHARACTERS = 300
_NOISE = re.compile(r"\x1b\[[0-9;]*m|\(Triggered internally at .*")
# torch gives its reasons for refusing an attention backend in warnings. Those that match this
# pattern hold no reason, and are dropped.
_NO_REASON = re.compile("not used because|runtime disabled")


def built_or_skipped(task: Task, function: Function, peer: str) -> Build:
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", UserWarning)
        try:
            return launched_ptx(task, function)
        except Exception as error:
            if isinstance(error, MissingError) or is_out_of_memory(error) or is_full_disk(error):
                raise
            _require_a_sound_gpu()
            texts = [str(w.message) for w in warned if issubclass(w.category, UserWarning)]
            said = [f"{type(error).__name__}: {error}", *dict.fromkeys(texts)]
    words = " ".join(_NOISE.sub("", text) for text in said if not _NO_REASON.search(text)).split()
    reason = scrub(" ".join(words))[:_REASON_CHARACTERS]
    raise Skip(f"{peer} cannot compile or launch this case: {reason}")


def _require_a_sound_gpu() -> None:
    """Raise if a kernel has crashed the GPU. That is a failure, and not a reason to skip."""
    import torch

    torch.cuda.synchronize()
