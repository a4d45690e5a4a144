"""How an argument becomes fields of an op's schema, as its annotation decides."""

from collections.abc import Callable, Iterable, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

import torch
import torch.distributed as dist
from torch import Tensor

from ._call import Stats
from ._count import TokenCount
from ._ordered import _find
from ._scalars import is_int64
from ._tracing import stage
from .communicator import LOCAL, Communicator, Ranks

Seed = Annotated[int, "modulo 2**64"]


class Kind(NamedTuple):
    """Dynamo traces `fits` and `pack`. A value that fits no kind is left to the eager call."""

    fields: tuple[tuple[str, str], ...]  # Each one's type, and the end of its name.
    fits: Callable[[Any], bool]
    pack: Callable[[Any], list[Any]]
    unpack: Callable[..., Any]


def _plain(schema: str, fits: Callable[[Any], bool], suffix: str = "") -> Kind:
    return Kind(((schema, suffix),), fits, lambda value: [value], lambda value: value)


def _is_tensor(value: object) -> bool:
    return isinstance(value, Tensor) and type(value).__name__ != "DTensor" and not value.is_nested


def _is_whole(value: object) -> bool:
    return isinstance(value, (int, torch.SymInt)) and not isinstance(value, bool)


def _is_int(value: object) -> bool:
    """Dynamo's ints may be symbolic, and testing their range would add guards."""
    may_be_symbolic = torch.compiler.is_dynamo_compiling() or isinstance(value, torch.SymInt)
    return _is_whole(value) and (may_be_symbolic or is_int64(value))


def _is_number(value: object) -> bool:
    return isinstance(value, (float, bool, torch.SymFloat)) or _is_int(value)


def _is_list(value: object, fits: Callable[[Any], bool]) -> bool:
    return isinstance(value, (list, tuple)) and all([fits(each) for each in value])  # noqa: C419


def _unpack_comm(handle: str) -> Ranks:
    return LOCAL if stage.get()[0] == "fake" else _find(handle)


COMM: Kind = Kind(
    (("str", ""),),
    lambda x: isinstance(x, (Communicator, dist.ProcessGroup)),
    lambda x: [x._handle if isinstance(x, Communicator) else x.group_name],
    _unpack_comm,
)
KINDS: dict[object, Kind] = {
    Tensor: _plain("Tensor", _is_tensor),
    float: _plain("Scalar", _is_number),  # Unlike a float, it may be symbolic, or an exact int64.
    int: _plain("SymInt", _is_int),
    Seed: Kind(
        (("SymInt", ""),),
        _is_whole,
        lambda x: [x if -(2**63) <= x < 2**63 else (x + 2**63) % 2**64 - 2**63],
        lambda x: x,
    ),
    bool: _plain("bool", lambda x: isinstance(x, bool)),
    str: _plain("str", lambda x: isinstance(x, str)),
    Sequence[int]: _plain("SymInt[]", lambda x: _is_list(x, _is_int)),
    Iterable[Tensor]: _plain("Tensor[]", lambda x: _is_list(x, _is_tensor)),
    Ranks: COMM,
    TokenCount: Kind(
        (("Tensor", ""), ("str", "_basis")),
        lambda x: isinstance(x, TokenCount),
        lambda x: [x._counts, x._basis],
        lambda counts, basis: TokenCount(counts, _basis=basis),
    ),
}


def _stats(kind: type) -> Kind:
    """The op only learns whether statistics are wanted, and returns its own sums."""
    return Kind((("bool", ""),), lambda x: isinstance(x, kind), lambda _: [True], lambda _: kind())


def _kind_of(annotation: Any) -> Kind:
    if get_origin(annotation) is Literal:
        return KINDS[str]
    return _stats(annotation) if annotation in get_args(Stats) else KINDS[annotation]


class Parameter:
    """A union has fields for each of its members, and only those of one are not None."""

    def __init__(self, name: str, annotation: Any) -> None:
        is_union = get_origin(annotation) in (Union, UnionType) and annotation not in KINDS
        members = get_args(annotation) if is_union else (annotation,)
        self.name = name
        self.takes_none = NoneType in members
        self.members = tuple(each for each in members if each is not NoneType)
        self.kinds = tuple(_kind_of(each) for each in self.members)
        self.schema = []
        for number, kind in enumerate(self.kinds):
            for field, suffix in kind.fields:
                # An op cannot take an optional list of tensors, so an empty one stands for None.
                optional = "?" * (is_union and not field.endswith(("?", "Tensor[]")))
                self.schema.append(f"{field}{optional} {name}{suffix}{number or ''}")
        self._blank = tuple(each.startswith("Tensor[]") for each in self.schema)

    def pack(self, value: object) -> list[Any] | None:
        """None if the value does not fit."""
        fields: list[Any] = [[] if is_list else None for is_list in self._blank]
        if value is None:
            return fields if self.takes_none else None
        first = 0
        for kind in self.kinds:
            end = first + len(kind.fields)
            if kind.fits(value):
                is_ambiguous = self.takes_none and self._blank[first] and not value
                return None if is_ambiguous else fields[:first] + kind.pack(value) + fields[end:]
            first = end
        return None

    def unpack(self, fields: Sequence[Any]) -> object:
        for kind in self.kinds:
            own, fields = fields[: len(kind.fields)], fields[len(kind.fields) :]
            is_given = own[-1] is not None and not (isinstance(own[-1], list) and not own[-1])
            if is_given or (not fields and not self.takes_none):
                return kind.unpack(*own)
        return None
