"""The private parts of torch and Triton are where kernelstudy expects them. This needs no GPU."""

import fcntl
from contextlib import contextmanager
from importlib import metadata
from types import SimpleNamespace
from unittest import mock

import psutil
import pytest
from studykit import ROOT

from kernelstudy.base.errors import MissingError
from kernelstudy.base.frameworks import torch_private, triton_private
from kernelstudy.base.locks import holding
from kernelstudy.base.modules import load_module
from kernelstudy.study.parsing.study_file import read_study
from kernelstudy.variants.baselines.inductor.tuning import tuning_alone
from kernelstudy.variants.gpu_lock import taken_by
from kernelstudy.variants.toolchains.triton_launches import autotuning

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
heuristics = pytest.importorskip("torch._inductor.runtime.triton_heuristics")
CHOSEN = {"XBLOCK": 64}, 2, 1


def tuner_of(name, folder):
    """As a generated module makes it, short of compiling."""
    from torch._inductor.runtime.hints import DeviceProperties

    device = DeviceProperties(type="cuda", index=0, multi_processor_count=132, cc=90)
    decorate = heuristics.cached_autotune(
        {"x": 4096},
        [triton.Config({"XBLOCK": size}) for size in (128, 256)],
        {"device": device},
        heuristics.HeuristicType.POINTWISE,
        filename=str(folder / "kernel.py"),
        inductor_meta={"kernel_name": name},
    )
    return decorate(SimpleNamespace(__name__=name, fn=lambda XBLOCK: None, src=""))


@pytest.fixture(autouse=True)
def triton_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))


def test_a_kernel_is_held_to_its_config_and_that_is_read_back(tmp_path):
    with torch_private.held_to({"held": CHOSEN}):
        held, free = tuner_of("held", tmp_path), tuner_of("free", tmp_path)
    assert len(free.configs) == 2
    (config,) = held.configs
    held.launchers = [SimpleNamespace(config=config, cache_hash=".")]
    (tmp_path / "held.ptx").touch()
    found = torch_private.tuned_kernels(SimpleNamespace(held=held, free=free, other=torch))
    assert found == {"held": (CHOSEN, [tmp_path / "held.ptx"])}


def test_the_keyword_that_torch_2_14_adds_is_taken():
    def newer(configs, filename, inductor_meta, dynamic_scale_rblock_eligible=False): ...

    with (
        mock.patch.object(heuristics, "check_autotune_cache", newer),
        torch_private.held_to({"held": CHOSEN}),
    ):
        (config,), *_ = heuristics.check_autotune_cache(
            [], "kernel.py", {"kernel_name": "held"}, dynamic_scale_rblock_eligible=True
        )
    assert config.kwargs == CHOSEN[0]


@pytest.mark.parametrize(
    ("compiles", "in_a_graph"),
    [(False, "start take a b end give"), (True, "start take a give take b give end")],
)
def test_inductor_times_its_configs_under_the_lock(compiles, in_a_graph):
    from torch._inductor.output_code import CompiledFxGraph

    steps = []

    @contextmanager
    def take(alone):
        steps.append("take" if alone else "share")
        yield
        steps.append("give")

    def graph(configs):
        steps.append("start")
        for config in configs:
            heuristics.CachingAutotuner.bench(config)
        steps.append("end")

    with (
        mock.patch.object(heuristics.CachingAutotuner, "bench", steps.append),
        mock.patch.object(CompiledFxGraph, "__call__", graph),
        taken_by(take),
        tuning_alone(compiles),
    ):
        CompiledFxGraph.__call__("ab")
        CompiledFxGraph.__call__("")
        heuristics.CachingAutotuner.bench("c")
    assert " ".join(steps) == f"{in_a_graph} start end take c give"


def test_a_launch_shows_its_ptx():
    launched, kernel = [], mock.Mock(asm={"ptx": "ld.global"}, src=None)
    with triton_private.watching_launches(launched.append):
        triton.compiler.CompiledKernel.launch_metadata(kernel, (1,), 0)
    assert list(map(triton_private.ptx_of, launched)) == ["ld.global"]


def test_tritons_hash_of_itself_is_kept_for_the_forks():
    before = psutil.Process().num_threads()
    triton_private.warm_up_launcher()
    assert psutil.Process().num_threads() <= before
    assert triton.runtime.cache.triton_key.cache_info().currsize == 1


def test_transforms_are_detected():
    active, seen = torch_private.transform_detector(), []
    torch.vmap(lambda x: seen.append(active()) or x)(torch.ones(1))
    with torch.autograd.forward_ad.dual_level():
        seen.append(active())
    assert seen == [True, True] and not active()


def test_allocations_are_read_from_a_profile():
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        torch.empty(1024, dtype=torch.uint8)
    assert torch_private.allocations_bytes(profile) == [1024, -1024]


def test_warming_the_compiler_up_starts_no_thread():
    before = psutil.Process().num_threads()
    torch_private.warm_up_compiler(on_cpu=False)
    assert psutil.Process().num_threads() <= before


def test_a_name_that_has_gone_is_reported_with_the_versions(monkeypatch):
    assert callable(torch_private.gpu_spinner())
    monkeypatch.delattr(torch.cuda, "_sleep")
    with pytest.raises(MissingError, match=r"torch\.cuda\._sleep") as raised:
        torch_private.gpu_spinner()
    for library in ("torch", "triton"):
        assert f"{library} {metadata.version(library)}" in str(raised.value)


def test_so_is_a_signature_that_has_changed():
    with (
        mock.patch.object(heuristics, "check_autotune_cache", lambda candidates: None),
        torch_private.held_to({}),
        pytest.raises(MissingError, match=r"check_autotune_cache.*Upgrade kernelstudy"),
    ):
        heuristics.check_autotune_cache([])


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
    with taken_by(lambda alone: holding(gpu_lock, not alone)), autotuning() as chosen:
        triton.autotune(configs, key=["n"], do_bench=timer)(kernel).run(7)
    assert chosen == {"BLOCK": 64, "num_warps": 2}


def test_the_launch_sweep_and_its_rival_choose_among_the_same_settings():
    rival = load_module(ROOT / "kernels/triton/add_gelu_autotuned.py")
    swept = read_study(ROOT / "studies/triton-launch-sweep.yaml").variant("swept")
    offered = [config.kwargs | {"num_warps": config.num_warps} for config in rival.CONFIGS]
    assert offered == list(swept.settings().values())
