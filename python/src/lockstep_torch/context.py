"""Rows that are cut along the sequence, across the ranks of a context-parallel group."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Literal

from ._call import Call
from ._fields import COMM, KINDS, Kind
from .communicator import Collective, Ranks


@dataclass(frozen=True)
class ContextShard:
    """As a call's `context`: its per-token tensors hold this rank's pieces of the rows.

    Its results are then those of the whole rows, to rounding, and it is one collective of `group`.
    All of those ranks give the same rows, per-row tensors and options. Rank r of P holds:

    - "blocks": piece r of P. The pieces may have any lengths.
    - "zigzag": pieces r and 2P - 1 - r of 2P, as the two halves of each of its rows.

    With packed rows, `cu_seqlens` describes this rank's own tokens. Each loss is this rank's share,
    so count the tokens and reduce the statistics over ranks that include the whole group.
    """

    group: Ranks
    layout: Literal["blocks", "zigzag"]
    label: str = ""


KINDS[ContextShard] = Kind(
    (*COMM.fields, ("str", "_layout"), ("str", "_label")),
    lambda x: (
        isinstance(x, ContextShard)
        and COMM.fits(x.group)
        and isinstance(x.layout, str)
        and isinstance(x.label, str)
    ),
    lambda x: [*COMM.pack(x.group), x.layout, x.label],
    lambda handle, layout, label: ContextShard(COMM.unpack(handle), layout, label),
)

_WHOLE_ROWS = nullcontext()


def _in_context(call: Call) -> AbstractContextManager[None]:
    """Holds the group of the call's `context`, if it has one. What the block raises reaches it."""
    return _WHOLE_ROWS if call.arguments["context"] is None else _holding_group(call)


@contextmanager
def _holding_group(call: Call) -> Iterator[None]:
    context = call.arguments["context"]
    if not isinstance(context, ContextShard):
        call.refuse("context", f"of type {type(context).__name__}", "give a ContextShard")
    inner = Collective(call.operation, context.group, {}, site=call.site)
    is_held = isinstance(call, Collective) and call.comm is inner.comm
    with nullcontext(call) if is_held else inner as holder:
        call.arguments = call.arguments | {
            "context": holder.group,
            "context.layout": context.layout,
            "context.label": context.label,
        }
        yield
