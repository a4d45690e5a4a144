"""Tensors that stand for statistics in a graph, which cannot hold objects.

A handle is an input of the graph, so new statistics need no new compilation. Its number is random,
so that a graph which was saved by another process finds nothing, rather than the wrong object.
"""

import secrets
import weakref
from typing import Any

import torch
from torch import Tensor

from ._call import Stats, argument_error, caller

_owners: weakref.WeakValueDictionary[int, Stats] = weakref.WeakValueDictionary()


def give_handle(stats: Any) -> None:
    """The statistics' constructors call this."""
    number = secrets.randbits(63)
    _owners[number] = stats
    with torch.inference_mode(False):
        stats._handle = torch.tensor(number, device="cpu")


def stats_of(handle: Tensor) -> Stats:
    if (stats := _owners.get(int(handle))) is None:
        remedy = "keep the object that the graph was traced with, or trace it again in this process"
        raise argument_error("add_stats", caller(), "stats", "gone", remedy)
    return stats
