"""Checks a PyTorch script that has not been changed. See docs/guide/pytorch-check.md."""

import os

import torch

from .._call import argument_error, caller
from ._patch import warn_once

_strict: bool | None = None


def install(*, strict: bool | None = None) -> None:
    """Turns on what LOCKSTEP_CHECK=1 does, for the rest of the process.

    A script needs it only on torch 2.4, or with TORCH_DEVICE_BACKEND_AUTOLOAD=0. Call it on every
    rank, best before `init_process_group`. `strict` is by default whether LOCKSTEP_CHECK is
    "strict". Later calls do nothing.
    """
    global _strict
    setting = os.environ.get("LOCKSTEP_CHECK", "")
    if setting not in ("", "0", "1", "strict"):
        remedy = "set it to 1, strict or 0"
        raise argument_error("check", caller(), "LOCKSTEP_CHECK", repr(setting), remedy)
    if strict is not None and not isinstance(strict, bool):
        raise argument_error("install", caller(), "strict", repr(strict), "give True or False")
    if _strict is not None:
        if strict not in (None, _strict):
            remedy = "the check is already on, so choose that by LOCKSTEP_CHECK"
            raise argument_error("install", caller(), "strict", repr(strict), remedy)
        return
    _strict = setting == "strict" if strict is None else strict
    try:
        from . import _lookups

        _lookups.install()
        if torch.distributed.is_available():
            from . import _groups, _store

            _store.install()
            _groups.install(_strict)
    except (AttributeError, ImportError, RuntimeError) as error:
        warn_once(f"torch {torch.__version__} is not fully checked, since {error!r}")


def _announce(group: "torch.distributed.ProcessGroup | None") -> None:
    """Tells the check that a collective of lockstep's own will wait for the group's ranks."""
    if _strict is not None and group is not None:
        from . import _hooks

        _hooks.announce(group)
