"""Bounds the lookups of a model's embedding tables."""

from typing import cast

from torch import nn

from .embedding import Embedding


def check_embeddings(model: nn.Module, name: str) -> list[str]:
    """Turns the model's `nn.Embedding`s into `Embedding`s, and returns their names in errors.

    Parameters, hooks and the state dict do not change. Subclasses, and embeddings that are sparse,
    rescale their rows or gradients or have had `forward` replaced, are left alone.
    """
    replaced = []
    for path, module in model.named_modules():
        if not path or type(module) is not nn.Embedding or "forward" in vars(module):
            continue
        if module.sparse or module.scale_grad_by_freq or module.max_norm is not None:
            continue
        replaced.append(f"{name}.{path}")
        module.__class__ = Embedding  # In place, so that its hooks stay.
        cast(Embedding, module)._prepare(replaced[-1])
    return replaced
