"""Restore whatever a step changes, without being told which model it runs."""

import copy
import gc
import random
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from kernelstudy.base.frameworks.torch_private import buffers_of, pytree

_tree_leaves, _tree_map = pytree("tree_leaves", "tree_map")


def tensors_in(nest: Any) -> list[Any]:
    return [leaf for leaf in _tree_leaves(nest) if isinstance(leaf, torch.Tensor)]


def is_plain(tensor: Any) -> bool:
    """Whether it is an ordinary strided tensor, and not sparse, nested, meta or a wrapper."""
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return tensor.layout == torch.strided and not (is_wrapper or tensor.is_nested or tensor.is_meta)


class SavedState(ExitStack):
    """Restores the state on exit. A tensor is copied to the host only just before a write."""

    def __init__(self) -> None:
        super().__init__()
        # A step may drop its gradients before it calls anything, so they must be found first.
        kinds = torch.Tensor, torch.nn.Module, torch.optim.Optimizer
        self._alive = [found for found in gc.get_objects() if issubclass(type(found), kinds)]
        self._needs_no_copy: set[int] = set()  # addresses of storages
        self._optimizers: set[int] = set()
        self.callback(random.setstate, random.getstate())
        self.callback(np.random.set_state, np.random.get_state())
        gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
        self.enter_context(torch.random.fork_rng(list(gpus)))
        self.enter_context(register_optimizer_step_pre_hook(self._keep_optimizer))
        for found in self._alive:
            if isinstance(found, torch.nn.Module) and "training" in vars(found):
                self.callback(vars(found).update, training=found.training)
                self.callback(buffers_of(found).update, dict(buffers_of(found)))
            elif isinstance(found, torch.Tensor) and found.requires_grad and found.is_leaf:
                self.callback(_set_grad, found, found.grad)

    def keep(self, tensors: Iterable[Any]) -> None:
        for storage in (tensor.untyped_storage() for tensor in tensors if is_plain(tensor)):
            if storage.data_ptr() not in self._needs_no_copy:
                self._needs_no_copy.add(storage.data_ptr())
                saved = torch.UntypedStorage(storage.nbytes(), device="cpu").copy_(storage)
                self.callback(_put_back, storage, saved)

    def ignore(self, results: Iterable[Any], arguments: Iterable[Any]) -> None:
        """An operator's results need no copy, unless they are views of its arguments."""
        self._needs_no_copy |= _addresses(results) - _addresses(arguments)

    def copied(self, arguments: Any) -> Any:
        """Deep copies of objects among the arguments, such as a KV cache. Tensors are shared."""

        def copied_leaf(leaf: Any) -> Any:
            if isinstance(leaf, torch.Tensor) or callable(leaf) or not hasattr(leaf, "__dict__"):
                return leaf
            try:
                return copy.deepcopy(leaf, {id(found): found for found in self._alive})
            except (TypeError, copy.Error):  # it holds a file or a lock
                return leaf

        return _tree_map(copied_leaf, arguments)

    def _keep_optimizer(self, optimizer: Any, *_: object) -> None:
        """Save an optimizer's state now: its first step may come in a run that is not watched."""
        if id(optimizer) not in self._optimizers:
            self._optimizers.add(id(optimizer))
            state = {parameter: dict(own) for parameter, own in optimizer.state.items()}
            self.keep(tensors_in([optimizer.param_groups, list(state.values())]))
            self.callback(optimizer.state.update, state)
            self.callback(optimizer.state.clear)


def _addresses(tensors: Iterable[Any]) -> set[int]:
    return {tensor.untyped_storage().data_ptr() for tensor in tensors if is_plain(tensor)}


def _set_grad(tensor: Any, grad: Any) -> None:
    if tensor.grad is not grad:
        tensor.grad = grad


def _put_back(storage: Any, saved: Any) -> None:
    if storage.nbytes() != saved.nbytes():
        storage.resize_(saved.nbytes())
    storage.copy_(saved)
