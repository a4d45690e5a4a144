"""Describes each collective of PyTorch's by what must be equal on every rank."""

import functools
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed import ReduceOp

Tensors = Sequence[Tensor]


def _dtype_name(dtype: torch.dtype) -> str:
    name = str(dtype).removeprefix("torch.")
    return name.replace("float", "f").replace("uint", "u").replace("int", "i")


@functools.lru_cache(4096)
def _operand(dtype: torch.dtype, shape: torch.Size, is_sparse: bool) -> str:
    return f"{'sparse ' if is_sparse else ''}{_dtype_name(dtype)} {[*shape]}"


def _operands(tensors: Tensors) -> str:
    return ", ".join([_operand(each.dtype, each.shape, each.is_sparse) for each in tensors])


def _each_rank(tensors: Tensors) -> str:
    """A tensor for each rank. NCCL takes unequal ones, if all ranks give the same list."""
    if all(each.shape == tensors[0].shape for each in tensors):
        return _operands(tensors[:1])
    return _operands(tensors)


class Collective(NamedTuple):
    operation: str
    describe: Callable[[Tensors, Tensors], str]  # From the inputs and the outputs.
    reduces: bool = False
    has_root: bool = False
    by_outputs: bool = False


def _inputs(inputs: Tensors, _: Tensors) -> str:
    if len(inputs) == 1:  # Most calls, for which the list would cost microseconds.
        return _operand((only := inputs[0]).dtype, only.shape, only.is_sparse)
    return _operands(inputs)


def _outputs(_: Tensors, outputs: Tensors) -> str:
    return _operands(outputs)


def _dtype(inputs: Tensors, _: Tensors) -> str:
    return _dtype_name(inputs[0].dtype) if inputs else ""


# By the names that the pre-hook gives.
COLLECTIVES = {
    "ALLREDUCE": Collective("all_reduce", _inputs, reduces=True),
    "ALLREDUCE_COALESCED": Collective("all_reduce_coalesced", _inputs, reduces=True),
    "ALLGATHER": Collective("all_gather", lambda _, outputs: _each_rank(outputs), by_outputs=True),
    "ALLGATHER_BASE": Collective("all_gather_into_tensor", _inputs),
    "ALLGATHER_COALESCED": Collective("all_gather_coalesced", _inputs),
    "ALLGATHER_INTO_TENSOR_COALESCED": Collective("all_gather_into_tensor", _inputs),
    "REDUCE_SCATTER": Collective("reduce_scatter", lambda inputs, _: _each_rank(inputs), True),
    "REDUCE_SCATTER_BASE": Collective("reduce_scatter_tensor", _inputs, reduces=True),
    "REDUCE_SCATTER_TENSOR_COALESCED": Collective("reduce_scatter_tensor", _inputs, reduces=True),
    "ALLTOALL": Collective("all_to_all", _dtype),
    "ALLTOALL_BASE": Collective("all_to_all_single", _dtype),
    "BROADCAST": Collective("broadcast", _inputs, has_root=True),
    "REDUCE": Collective("reduce", _inputs, reduces=True, has_root=True),
    "GATHER": Collective("gather", _inputs, has_root=True),
    "SCATTER": Collective("scatter", _outputs, has_root=True, by_outputs=True),
    "BARRIER": Collective("barrier", lambda *_: ""),
}

# For each operator of the dispatcher: that name, and the places of its inputs and outputs.
OPERATORS = {
    "allreduce_": ("ALLREDUCE", 0, 0),
    "allreduce_coalesced_": ("ALLREDUCE_COALESCED", 0, 0),
    "allgather_": ("ALLGATHER", 1, 0),
    "_allgather_base_": ("ALLGATHER_BASE", 1, 0),
    "allgather_coalesced_": ("ALLGATHER_COALESCED", 1, 0),
    "allgather_into_tensor_coalesced_": ("ALLGATHER_INTO_TENSOR_COALESCED", 1, 0),
    "reduce_scatter_": ("REDUCE_SCATTER", 1, 0),
    "_reduce_scatter_base_": ("REDUCE_SCATTER_BASE", 1, 0),
    "reduce_scatter_tensor_coalesced_": ("REDUCE_SCATTER_TENSOR_COALESCED", 1, 0),
    "alltoall_": ("ALLTOALL", 1, 0),
    "alltoall_base_": ("ALLTOALL_BASE", 1, 0),
    "broadcast_": ("BROADCAST", 0, 0),
    "reduce_": ("REDUCE", 0, 0),
    "gather_": ("GATHER", 1, 0),
    "gather_into_tensor_": ("GATHER", 1, 0),
    "scatter_": ("SCATTER", 1, 0),
    "barrier": ("BARRIER", 0, 0),
}

_members: dict[str, Any] = dict(ReduceOp.RedOpType.__members__)
REDUCTIONS = {int(each): name.lower() for name, each in _members.items()}


# By id, since each call into pybind11 costs a microsecond or two.
_CONSTANTS = {id(None): ""} | {
    id(getattr(ReduceOp, name.upper(), None)): name
    for name in REDUCTIONS.values()
    if hasattr(ReduceOp, name.upper())
}
_PYTHON_API, _OPERATORS = vars(torch.distributed.distributed_c10d), vars(torch._ops)


def is_async(caller: FrameType | None) -> bool:
    """For a torch whose operators are not told. It is true if that is not known."""
    if caller is None or caller.f_globals is not _PYTHON_API:
        return True
    return bool(caller.f_locals.get("async_op", True))


def optional_argument(call: Collective, inputs: Tensors, caller: FrameType | None) -> str:
    """The reduction or the even split, if the Python function that makes the call shows it."""
    if caller is None or not (call.reduces or call.operation == "all_to_all_single"):
        return ""
    if caller.f_globals is _PYTHON_API:
        given = caller.f_locals
        if call.reduces:
            op: Any = given.get("op")
            if "op_list" in given:  # The coalescing manager uses its first call's.
                op = getattr(given["op_list"][0], "redop", None)
            if (known := _CONSTANTS.get(id(op))) is not None:
                return known
            return REDUCTIONS.get(int(op.op), "") if hasattr(op, "op") else ""
        if not given.get("input_split_sizes", True) and not given.get("output_split_sizes", True):
            return f"{inputs[0].numel()} elements, split evenly"
    elif call.reduces and caller.f_globals is _OPERATORS:  # A functional collective.
        arguments = caller.f_locals.get("args", ())
        if len(arguments) > 1 and isinstance(arguments[1], str):
            return arguments[1] if arguments[1] in REDUCTIONS.values() else ""
    return ""
