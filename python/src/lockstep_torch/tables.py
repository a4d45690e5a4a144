"""Bounds the lookups of a model's embedding tables."""

from typing import cast

from torch import Tensor, nn

from .check import _lookups
from .embedding import Embedding


def _is_plain(module: nn.Embedding) -> bool:
    """Whether `embed` computes the same, from a weight that is whole."""
    is_replaced = type(module) not in (nn.Embedding, Embedding) or "forward" in vars(module)
    is_rescaled = module.scale_grad_by_freq or module.max_norm is not None
    is_whole = type(module.weight) in (Tensor, nn.Parameter)
    return is_whole and not (is_replaced or is_rescaled or module.sparse)


def check_embeddings(model: nn.Module, name: str) -> list[str]:
    """Bounds the lookups of every `nn.Embedding` in the model, and returns their names in errors.

    Parameters, hooks and the state dict do not change. Plain tables become `Embedding`s, which on a
    GPU raise later and never wait. The others, such as subclasses and sharded tables, keep their
    own forward pass. For those it turns on the check of every lookup in the process, as
    LOCKSTEP_CHECK does, which on a GPU waits for the stream.
    """
    names = []
    for path, module in model.named_modules(prefix=name):
        if not isinstance(module, nn.Embedding):
            continue
        names.append(path)
        vars(module)[_lookups.NAME] = path
        if _is_plain(module):
            module.__class__ = Embedding  # In place, so that its hooks stay.
            cast(Embedding, module)._prepare(path)
        else:
            _lookups.install()
            _lookups.bound_if_sharded(module, "weight", module.weight)
    return names
