"""triton.autotune times its configs with the card to itself, and its choice is recorded."""

import fcntl
from types import SimpleNamespace

import pytest
from studykit import ROOT

from kernelstudy.base.modules import load_module
from kernelstudy.study.parse import read_study
from kernelstudy.variants.launches import autotuning

triton = pytest.importorskip("triton")


def test_each_config_is_timed_under_the_lock_and_the_quickest_is_recorded(tmp_path):
    gpu_lock, launched = tmp_path / "gpu", []
    kernel = SimpleNamespace(
        fn=lambda: None, arg_names=["n"], run=lambda n, **config: launched.append(config["BLOCK"])
    )

    def timer(call, quantiles):
        with gpu_lock.open() as lock, pytest.raises(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        call()
        return [abs(launched[-1] - 64)] * len(quantiles)

    configs = [triton.Config({"BLOCK": size}, num_warps=2) for size in (32, 64, 128)]
    with autotuning(gpu_lock) as chosen:
        triton.autotune(configs, key=["n"], do_bench=timer)(kernel).run(7)
    assert chosen == {"BLOCK": 64, "num_warps": 2}


def test_the_launch_sweep_and_its_rival_choose_among_the_same_settings():
    rival = load_module(ROOT / "kernels/triton/add_gelu_autotuned.py")
    swept = read_study(ROOT / "studies/triton-launch-sweep.yaml").variant("swept")
    offered = [config.kwargs | {"num_warps": config.num_warps} for config in rival.CONFIGS]
    assert offered == list(swept.settings().values())
