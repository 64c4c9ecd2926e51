"""A repeated launch skips the Python around Triton's C launcher."""

from types import SimpleNamespace
from unittest import mock

import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

import torch
import triton
from triton.backends.nvidia.driver import CudaLauncher
from triton.compiler import CompiledKernel

from kernelstudy.nn.launchers import launcher


def test_the_c_launcher_gets_what_triton_would_give_it(monkeypatch):
    run = CudaLauncher.__new__(CudaLauncher)
    names = ("launch_cooperative_grid", "launch_pdl", "arg_annotations", "kernel_signature")
    vars(run).update({name: name for name in names}, launch=mock.Mock())
    for scratch in ("global_scratch", "profile_scratch"):
        vars(run).update({f"{scratch}_size": 0, f"{scratch}_align": 1})
    compiled = mock.Mock(CompiledKernel, run=run, function="function", packed_metadata="metadata")
    active = SimpleNamespace(get_current_stream=lambda device: "stream")
    monkeypatch.setattr(triton.runtime, "driver", SimpleNamespace(active=active))
    x = torch.ones(4)

    kernel = mock.Mock(run=mock.Mock(return_value=compiled))
    launch = launcher("launches:Launch")(kernel, 7, (5,))
    launch(x, None)
    launch(x, None)
    launcher("launches:launch")(kernel, 7, (x, None), (5,))
    run(7, 1, 1, "stream", "function", "metadata", None, None, None, x.data_ptr(), None, 5)

    repeated, made_anew, tritons = run.launch.call_args_list
    assert repeated == made_anew == tritons and kernel.run.call_count == 1
