"""Gives each collective of a group to the job, by a pre-hook or by the dispatcher's kernels."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any
from weakref import WeakSet

import torch
import torch.distributed as dist
from torch import Tensor

from . import _exits
from ._calls import COLLECTIVES, OPERATORS, REDUCTIONS, Collective, is_async
from ._job import OWN_PREFIX
from ._patch import untraced, warn_once

# lockstep compares these itself, so they all look alike here, in a group of their own.
_OWN_CALL = Collective("lockstep_torch's collective", lambda *_: "")
_HOOK_ID = 0x6C6F636B
_UNCHECKED = frozenset({"SEND", "RECV", "SPLIT", "NEW_WINDOW", "RECONFIGURE"})


class _HookedCollectives(dict[int, Collective | None]):
    """By the hook's numbers, whose names are slow to read."""

    def __missing__(self, number: int) -> Collective | None:
        kind = torch._C._distributed_c10d.HookOpName(number).name
        if kind not in COLLECTIVES and kind not in _UNCHECKED:
            warn_once(f"collectives of the kind {kind} are not checked")
        return self.setdefault(number, COLLECTIVES.get(kind))


_by_number = _HookedCollectives()
_kernels: torch.library.Library | None = None
_hooked: WeakSet[dist.ProcessGroup] = WeakSet()


def attach(name: str, group: dist.ProcessGroup, strict: bool) -> None:
    job = _exits.job
    if job is None:
        return
    job.register(name, is_checked=True)
    if type(group) is not dist.ProcessGroup:
        warn_once(f"a group of type {type(group).__name__} may bypass the check")
    if strict or not hasattr(group, "register_pre_hook"):
        _register_kernels()
        return

    def hook(given: Any) -> None:
        if job is _exits.job and (call := _by_number[given.name.__index__()]) is not None:
            # Each field costs a microsecond, so only those that count are read.
            inputs, outputs = given.input_tensors, given.output_tensors if call.by_outputs else ()
            root, caller = given.root if call.has_root else -1, sys._getframe().f_back
            job.check(name, call, inputs, outputs, root, given.async_op, "", caller)

    group.register_pre_hook(_HOOK_ID, untraced(hook))
    _hooked.add(group)


def remove_hooks() -> None:
    """PyTorch frees its groups after the interpreter has ended, and crashes on a Python hook."""
    for group in _hooked:
        group.unregister_pre_hook(_HOOK_ID)


def _caller() -> FrameType | None:
    """The frame that called into C++, from within a kernel. A thread may have none."""
    frame = sys._getframe(1).f_back
    return frame.f_back if frame and frame.f_globals is untraced.__globals__ else frame


def _register_kernels() -> None:
    """Before torch 2.14 there is no hook, and a hook is not told the reduction."""
    global _kernels
    if _kernels is not None:
        return
    _kernels = torch.library.Library("c10d", "IMPL")
    for name in OPERATORS:
        if hasattr(torch.ops.c10d, name):
            _kernels.impl(name, _kernel_for(name), "BackendSelect", with_keyset=True)


def _flat(tensors: Any) -> list[Tensor]:
    if isinstance(tensors, Tensor):
        return [tensors]
    return [each for part in tensors for each in _flat(part)]


def _kernel_for(name: str) -> Callable[..., Any]:
    operator = getattr(torch.ops.c10d, name).default
    kind, inputs, outputs = OPERATORS[name]
    names = [each.name for each in operator._schema.arguments]

    def kernel(keys: Any, *args: Any) -> Any:
        tensors = _flat(args[inputs]), _flat(args[outputs])
        if _exits.job is not None and not any(each.is_meta for each in tensors[0] or tensors[1]):
            given = dict(zip(names, args, strict=False))
            op, caller = given.get("reduce_op"), _caller()
            _exits.job.check(
                dist.ProcessGroup.unbox(given["process_group"]).group_name,
                COLLECTIVES[kind],
                *tensors,
                given.get("root_rank", -1),
                given.get("async_op", True) if "async_op" in names else is_async(caller),
                REDUCTIONS.get(op.op(), "") if op is not None and op._has_method("op") else "",
                caller,
            )
        return operator.redispatch(keys.remove(torch._C.DispatchKey.BackendSelect), *args)

    return untraced(kernel)


def announce(group: dist.ProcessGroup) -> None:
    if _exits.job is not None:
        _exits.job.check(
            OWN_PREFIX + group.group_name, _OWN_CALL, (), (), -1, False, "", sys._getframe()
        )
