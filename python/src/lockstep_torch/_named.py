"""A model's named tensors, borrowed for as long as a pool or a worker lives."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import _native
from ._call import Call
from ._scalars import is_int64


class TensorPart(NamedTuple):
    """A box of a tensor, with an offset for each axis; or a range of its elements in row-major
    order, with one axis and one offset."""

    values: Tensor
    whole_shape: Sequence[int]
    offsets: Sequence[int]


Weights = (
    torch.nn.Module | Mapping[str, Tensor | TensorPart] | Iterable[tuple[str, Tensor | TensorPart]]
)
"""A model, for its `state_dict()`, or named tensors. Several parts may have one name."""


def _tensors_of(model: torch.nn.Module) -> dict[str, Tensor]:
    state = model.state_dict(keep_vars=True)
    return {name: each for name, each in state.items() if isinstance(each, Tensor)}


def _is_dtensor(tensor: object) -> bool:
    return type(tensor).__name__ == "DTensor"


def _local(tensor: Any) -> Tensor:
    return tensor.detach().to_local() if _is_dtensor(tensor) else tensor  # type: ignore[no-any-return]


def _part_of_dtensor(call: Call, name: str, tensor: Any) -> TensorPart:
    """Each `Shard` cuts what the ones before it have left, as `torch.chunk` does."""
    lengths, offsets = list(tensor.shape), [0] * tensor.dim()
    for mesh_axis, placement in enumerate(tensor.placements):
        if placement.is_replicate():
            continue
        if type(placement).__name__ != "Shard":
            remedy = "only Shard and Replicate are boxes, so give TensorParts, or .full_tensor()"
            call.refuse(name, f"a DTensor with the placement {placement!r}", remedy)
        axis, mesh = placement.dim, tensor.device_mesh
        chunk = -(-lengths[axis] // mesh.size(mesh_axis))
        begin = min(lengths[axis], chunk * mesh.get_local_rank(mesh_axis))
        offsets[axis] += begin
        lengths[axis] = min(chunk, lengths[axis] - begin)
    return TensorPart(tensor, tensor.shape, offsets)


class BorrowedWeights:
    """`listed` is what `_native.RolloutSide` takes."""

    def __init__(self, call: Call, weights: Weights) -> None:
        remedy = "give the model, or pairs of a name and a tensor"
        self._model = weights if isinstance(weights, torch.nn.Module) else None
        if isinstance(weights, torch.nn.Module):
            weights = _tensors_of(weights)
        if not isinstance(weights, Iterable):
            call.refuse("weights", f"of type {type(weights).__name__}", remedy)
        self.listed: list[tuple[str, _native.Operand, Sequence[int], Sequence[int]]] = []
        self.device = torch.device("cpu")
        self._addresses: list[tuple[str, Tensor, int]] = []
        for item in weights.items() if isinstance(weights, Mapping) else weights:
            if not (isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], str)):
                call.refuse("an item of weights", f"of type {type(item).__name__}", remedy)
            self._add(call, *item)

    def _add(self, call: Call, name: str, given: Tensor | TensorPart) -> None:
        argument = f'weights["{name}"]'
        if _is_dtensor(given):
            given = _part_of_dtensor(call, argument, given)
        tensor, shape, offsets = given if isinstance(given, TensorPart) else (given, (), ())
        if not all(map(is_int64, (*shape, *offsets))):
            call.refuse(argument, f"a part of {shape} at {offsets}", "give whole numbers")
        values = call.require_tensor(argument, _local(tensor))
        if values.data_ptr() % values.element_size():  # As when it is mapped from a file.
            if not isinstance(values, torch.nn.Parameter):
                remedy = "give the model's own parameter, or put a .clone() in its place there"
                call.refuse(argument, "at an address that is not aligned", remedy)
            values.data = values.data.clone()
        self.listed.append((name, call.borrow(argument, values), list(shape), list(offsets)))
        self._addresses.append((name, tensor, values.data_ptr()))
        self.device = values.device

    def require_in_place(self, call: Call) -> None:
        """Or an update would prove memory that the model no longer uses."""
        current = None if self._model is None else _tensors_of(self._model)
        for name, given, address in self._addresses:
            tensor = given if current is None else current.get(name)
            if tensor is None or _local(tensor).data_ptr() != address:
                remedy = "change weights in place, or close this object and make another"
                call.refuse(f'weights["{name}"]', "in other memory than when it was given", remedy)

    def mark_written(self) -> None:
        """Autograd then refuses a graph that saved the old values."""
        for _, tensor, _ in self._addresses:
            if not tensor.is_inference():
                torch.autograd.graph.increment_version(tensor)
