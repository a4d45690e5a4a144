"""The dtypes that lockstep has, and how a tensor of each reaches the native module."""

import torch
from torch import Tensor

NUMBERS = frozenset(
    {torch.bool, torch.float16, torch.bfloat16, torch.float32, torch.float64}
    | {torch.int8, torch.int16, torch.int32, torch.int64}
    | {torch.uint8, torch.uint16, torch.uint32, torch.uint64}
)

_FLOAT8 = ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu", "e5m3fnu")
_COMPLEX = ("complex32", "bcomplex32", "complex64", "complex128")
# The library's names for those that only the calls which move elements take. An older PyTorch
# lacks some.
OTHERS: dict[torch.dtype, str] = {
    getattr(torch, name): name.replace("float8", "f8")
    for name in (*_COMPLEX, *(f"float8_{kind}" for kind in _FLOAT8))
    if hasattr(torch, name)
}

_CARRIERS = {1: torch.uint8, 4: torch.int32}


def exportable(tensor: Tensor) -> tuple[Tensor, str]:
    """A view that every PyTorch exports to DLPack, and the dtype's name if DLPack is not to say."""
    name = OTHERS.get(tensor.dtype, "")
    if name:
        tensor = tensor.detach().view(_CARRIERS.get(tensor.element_size(), tensor.dtype))
    return tensor, name
