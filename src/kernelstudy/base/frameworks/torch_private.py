"""Every use of a private part of torch. Importing this does not import torch."""

import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias, TypeVar

from kernelstudy.base.frameworks.private_names import find, reading, replaced
from kernelstudy.base.on_import import when_imported

DYNAMO, INDUCTOR = "torch._dynamo", "torch._inductor.compile_fx"  # slow to import
_HEURISTICS = "torch._inductor.runtime.triton_heuristics"
_TUNER = f"{_HEURISTICS}:CachingAutotuner"
_GRAPH_CALL = "torch._inductor.output_code:CompiledFxGraph.__call__"

Config: TypeAlias = tuple[dict[str, int], int, int]  # block sizes, warps and stages
_Guard: TypeAlias = Callable[[], AbstractContextManager[Any]]
_Function = TypeVar("_Function", bound=Callable[..., Any])


def gpu_spinner() -> Callable[[int], None]:
    """A function that keeps the GPU busy for a given number of cycles."""
    spin: Callable[[int], None] = find("torch.cuda:_sleep")
    return spin


def dispatch_mode() -> Any:
    """A TorchDispatchMode base class that does not import torch's compiler."""
    base = find("torch.utils._python_dispatch:TorchDispatchMode")

    class DispatchMode(base):  # type: ignore[misc, valid-type]
        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # True would import the compiler, which takes seconds

    return DispatchMode


def schema_of(operator: Any) -> Any:
    """The operator's schema, or None for a higher-order operator such as `cond`."""
    return getattr(operator, "_schema", None)


def is_composite(operator: Any, device: str) -> bool:
    """Whether torch runs the operator by calling others, as `linear` calls `addmm`."""
    has_kernel, name = find("torch._C:_dispatch_has_kernel_for_dispatch_key"), operator.name()
    return bool(
        find("torch._C:_dispatch_has_kernel")(name)
        and has_kernel(name, "CompositeImplicitAutograd")
        and not has_kernel(name, device.upper())
    )


@contextmanager
def hooking_all_modules(before: Callable[..., None], after: Callable[..., None]) -> Iterator[None]:
    """Call `before` and `after` around every module's forward. `after` also gets the kwargs.

    torch keeps a record of a kwargs hook even after its removal, and would warn about global hooks
    from then on. So that record is deleted here.
    """
    modules = find("torch.nn.modules:module")
    with_kwargs = find("torch.nn.modules.module:_global_forward_hooks_with_kwargs")
    hook = modules.register_module_forward_hook(after, with_kwargs=True, always_call=True)
    try:
        with hook, modules.register_module_forward_pre_hook(before):
            yield
    finally:
        with_kwargs.pop(hook.id, None)


def around_extension_builds(around: Callable[[Path], AbstractContextManager[None]]) -> None:
    """From now on, torch compiles each extension within `around(its build folder)`."""

    def wrap(cpp_extension: ModuleType) -> None:
        run_ninja = find("torch.utils.cpp_extension:_run_ninja_build")

        def build(build_directory: str, verbose: bool, error_prefix: str) -> None:
            with around(Path(build_directory)):
                run_ninja(build_directory, verbose, error_prefix)

        vars(cpp_extension)["_run_ninja_build"] = build

    when_imported("torch.utils.cpp_extension", wrap)


def operator_spans(profile: Any) -> list[tuple[int, int, str]]:
    """The start and end in nanoseconds, and the name, of each event of a finished profile."""
    with reading("torch.autograd.profiler:profile.kineto_results"):
        events = profile.kineto_results.events()
        return [(e.start_ns(), e.start_ns() + e.duration_ns(), e.name()) for e in events]


def allocations_bytes(profile: Any, device: str = "CPU") -> list[int]:
    """The size of each allocation in a finished memory profile, in order. A free is negative."""
    with reading("torch.autograd.profiler:profile.kineto_results"):
        events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
        events = [event for event in events if event.device_type().name == device]
        return [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]


def is_profiling() -> bool:
    return bool(find("torch.autograd:_profiler_enabled")())


def version_of(tensor: Any) -> int:
    """The count of torch's in-place writes to the tensor. It is 0 for an inference tensor."""
    with reading("torch:Tensor._version"):
        return 0 if tensor.is_inference() else int(tensor._version)


def set_version(tensor: Any, version: int) -> None:
    """Reset the count of in-place writes. The caller must have restored the old values first."""
    if version_of(tensor) != version:
        find("torch._C._autograd:_unsafe_set_version_counter")((tensor,), (version,))


def tensors_by_name(module: Any) -> list[dict[str, Any]]:
    """The dicts in which a module keeps its own parameters and buffers."""
    with reading("torch.nn:Module._parameters"):
        return [x for x in (module._parameters, module._buffers) if isinstance(x, dict)]


def nested_like(nested: Any) -> Callable[[Any], Any]:
    """A function that views other values as a nested tensor of the same structure."""
    torch = sys.modules["torch"]
    with reading("torch:Tensor._nested_tensor_size"):
        if nested.layout == torch.jagged:
            known = nested._ragged_idx, nested._maybe_min_seqlen, nested._maybe_max_seqlen
            structure: tuple[Any, ...] = nested.offsets(), nested.lengths(), *known
            make = torch.nested.nested_tensor_from_jagged
        else:
            sizes, strides = nested._nested_tensor_size(), nested._nested_tensor_strides()
            structure = sizes, strides, nested._nested_tensor_storage_offsets()
            view = find("torch:_nested_view_from_buffer")

            def make(values: Any, *structure: Any) -> Any:
                """View `values` as nested. torch's offsets count from the start of a storage.

                So a view that starts later is first given a storage of its own, through DLPack.
                """
                return view(
                    torch.from_dlpack(values) if values.storage_offset() else values, *structure
                )

    return lambda values: make(values, *structure)


def is_unwritten(tensor: Any) -> bool:
    with reading("torch:Tensor._version"):
        return not tensor._version


def pytree(*names: str) -> list[Any]:
    return [find(f"torch.utils._pytree:{name}") for name in names]


def transform_detector() -> Callable[[], bool]:
    """A function that says whether vmap, another torch.func transform or forward AD is on."""
    in_functorch = find("torch._C:_are_functorch_transforms_active")
    find("torch.autograd.forward_ad:_current_level")
    forward_ad = find("torch.autograd:forward_ad")
    return lambda: in_functorch() or forward_ad._current_level >= 0


def hooks_saved_tensors() -> bool:
    """Whether autograd's saved-tensor hooks are active, as under activation checkpointing."""
    return find("torch._C._autograd:_top_saved_tensors_default_hooks")(True) is not None


def watch_detector() -> Callable[[], bool]:
    """A function that says whether a dispatch mode, jit.trace or a transform is active."""
    modes, is_tracing = find("torch._C:_len_torch_dispatch_stack"), find("torch._C:_is_tracing")
    find("torch.utils._python_dispatch:_is_in_torch_dispatch_mode")  # set by torch.export's modes
    dispatch, is_transformed = find("torch.utils:_python_dispatch"), transform_detector()
    return lambda: (
        dispatch._is_in_torch_dispatch_mode or modes() > 0 or is_tracing() or is_transformed()
    )


def current_gpu_reader() -> Callable[[], int]:
    """`torch.cuda.current_device`, without its check that CUDA has started."""
    is_built = find("torch.backends.cuda:is_built")()
    read: Callable[[], int] = find(
        "torch._C:_cuda_getDevice" if is_built else "torch.cuda:current_device"
    )
    return read


def layout_guard(tensors: Sequence[Any]) -> Callable[..., bool]:
    """A function that tests its arguments for these tensors' dtypes, devices, shapes and strides.

    The test also fails if one tensor is given twice, or if autocast was turned on or off since.
    """
    guards = find("torch._C:_dynamo.guards.TensorGuards")
    check: Callable[..., bool] = guards(
        *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
    ).check
    return check


def bare_apply(function: Any) -> Callable[..., Any]:
    """An autograd function's C++ `apply`, without the Python wrapper that supports torch.func."""
    apply: Callable[..., Any] = super(find("torch.autograd:Function"), function).apply
    return apply


def autocast_detector() -> Callable[[], bool]:
    """A function that says whether autocast is on for any device. It is the fastest such test."""
    is_enabled: Callable[[], bool] = find("torch._C:_is_any_autocast_enabled")
    return is_enabled


def has_autocast_rule(operator: str, device: str) -> bool:
    has_kernel = find("torch._C:_dispatch_has_kernel_for_dispatch_key")
    return bool(has_kernel(f"aten::{operator}", f"Autocast{device.upper()}"))


def constant_when_compiled(function: _Function) -> _Function:
    """`torch.compiler.assume_constant_result`, without its import of the compiler."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def warm_up_compiler(on_cpu: bool) -> None:
    """Fill the caches that cost Inductor seconds in a process's first compilation."""
    find("torch._inductor.codecache:torch_key")()
    if on_cpu:
        find("torch._inductor.cpu_vec_isa:pick_vec_isa")()
        find("torch.utils.cpp_extension:include_paths")
    find("torch._inductor.codecache:triton_key")()


def reset_compiler() -> None:
    if DYNAMO in sys.modules:
        find(f"{DYNAMO}:reset")()


def watching_graphs(watch: Callable[[str, list[Any]], None]) -> AbstractContextManager[Any]:
    """A context in which `watch` gets the source and inputs of each graph that Inductor runs."""
    run = find(_GRAPH_CALL)

    def watched(graph: Any, inputs: list[Any]) -> Any:
        with reading("torch._inductor.output_code:CompiledFxGraph"):
            source = graph.source_code
        watch(source, inputs)
        return run(graph, inputs)

    return replaced(_GRAPH_CALL, watched)


def tuning_within(guard: _Guard) -> AbstractContextManager[Any]:
    """A context in which Inductor's autotuner times each config inside `with guard():`."""
    return _guarding(f"{_TUNER}.bench", guard)


def running_graphs_within(guard: _Guard) -> AbstractContextManager[Any]:
    """A context in which each graph that Inductor has compiled runs inside `with guard():`."""
    return _guarding(_GRAPH_CALL, guard)


def _guarding(name: str, guard: _Guard) -> AbstractContextManager[Any]:
    method = find(name)

    def guarded(*arguments: Any, **options: Any) -> Any:
        with guard():
            return method(*arguments, **options)

    return replaced(name, guarded)


def tuned_kernels(module: Any) -> dict[str, tuple[Config, list[Path]]]:
    """Each Triton kernel's config and PTX files, in a generated module that has run."""
    default_cache = find("torch._inductor.runtime.cache_dir_utils:triton_cache_dir")
    cache, tuner = Path(os.environ.get("TRITON_CACHE_DIR") or default_cache(0)), find(_TUNER)
    found = {}
    for name, kernel in vars(module).items():
        with reading(f"{_TUNER}.launchers"):
            if isinstance(kernel, tuner) and kernel.launchers:
                config, folder = kernel.launchers[0].config, cache / kernel.launchers[0].cache_hash
                settings = config.kwargs, config.num_warps, config.num_stages
                found[name] = settings, list(folder.glob("*.ptx"))
    return found


@contextmanager
def held_to(chosen: Mapping[str, Config]) -> Iterator[None]:
    """Make Inductor's modules that load in this context use the `chosen` configs, and not tune."""
    import triton

    name = f"{_HEURISTICS}:check_autotune_cache"
    signature = inspect.signature(find(name))

    def recall(*arguments: Any, **options: Any) -> Any:
        with reading(name):
            given = signature.bind(*arguments, **options).arguments
            configs, kernel = given["configs"], given["inductor_meta"]["kernel_name"]
        if kernel in chosen:
            sizes, warps, stages = chosen[kernel]
            configs = [triton.Config(sizes, num_warps=warps, num_stages=stages)]
        for config in configs:
            config.found_by_coordesc = True
        return configs, None, {}

    with replaced(name, recall), replaced(f"{_TUNER}._dynamic_scale_rblock", lambda *_, **__: None):
        yield
