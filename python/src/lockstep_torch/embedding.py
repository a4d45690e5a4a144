"""Table lookups in which every index is bounded."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from . import _native
from ._call import Call, aligned
from ._gradients import Gradient
from ._ops import torch_op
from .check import _lookups


@torch_op()
def _embed_grad(
    grad_out: Tensor,
    *,
    table_shape: Sequence[int],
    indices: Tensor,
    mask: Tensor | None,
    padding_index: int | None,
    name: str,
    cu_seqlens: Tensor | None,
) -> Tensor:
    with Call("embed_grad", locals()) as call:
        grad_table = call.require_tensor("grad_out", grad_out).new_empty(table_shape)
        call.run(_native.embed_grad, grad_table=grad_table)
    return grad_table


@torch_op("out", Gradient("table", _embed_grad))
def embed(
    table: Tensor,
    indices: Tensor,
    *,
    mask: Tensor | None = None,
    padding_index: int | None = None,
    name: str = "table",
    cu_seqlens: Tensor | None = None,
) -> Tensor:
    """The table's row for each index, differentiably and in the table's dtype.

    table (rows, feature), indices (batch, seq) -> (batch, seq, feature)

    A live index outside the table raises `IndexOutOfRange`, with `name`, position, value and bound.
    A masked position gets zeros, whatever its index. The row `padding_index` gets no gradient.
    On a GPU a bad index gets zeros, and `synchronize` or `reduce_stats` raises.
    """
    with Call("embed", locals()) as call:
        call.require_tensor("table", table)
        out = table.new_empty((*call.require_tensor("indices", indices).shape, *table.shape[1:]))
        call.run(_native.embed, out=out)
        if not (call.is_fake or padding_index is None or 0 <= padding_index < len(table)):
            remedy = f"give a row of '{name}', from 0 to {len(table) - 1}"
            call.refuse("padding_index", str(padding_index), remedy)
    return out


class Embedding(nn.Embedding):
    """Replaces an `nn.Embedding`, with the same weight, and looks rows up by `embed`."""

    def __init__(self, plain: nn.Embedding, name: str) -> None:
        rows, features = plain.weight.shape
        super().__init__(rows, features, plain.padding_idx, _weight=plain.weight.detach())
        self.weight = plain.weight  # The same parameter, so that tied weights stay tied.
        self.train(plain.training)
        self._prepare(name)

    def _prepare(self, name: str) -> None:
        self.weight.data = aligned(self.weight.data)  # Once, or every lookup would copy it.
        self.name = name

    def forward(self, input: Tensor) -> Tensor:
        if hasattr(self.weight, "placements"):  # Tensor parallelism has sharded it since.
            _lookups.require_in_sharded_range(input, self.weight)
            return super().forward(input)
        rows = input if input.dim() == 2 else input.reshape(1, input.numel())
        out = embed(self.weight, rows, padding_index=self.padding_idx, name=self.name)
        return out.view(*input.shape, self.embedding_dim)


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


@torch_op()
def position_ids(
    mask: Tensor,
    *,
    pad_value: int | None = None,
    cu_seqlens: Tensor | None = None,
    documents: bool = False,
) -> Tensor:
    """Numbers each row's live tokens from 0, as int64, so that padding moves no token.

    A masked position gets `pad_value`; by default, the last live position before it, else 0.
    With `documents` the mask numbers them, as for `document_offsets`. Each then starts from 0, and
    `pad_value` is 0 by default.
    """
    with Call("position_ids", locals()) as call:
        positions = call.output_like("mask", mask, torch.int64)
        call.run(_native.position_ids, positions=positions)
    return positions
