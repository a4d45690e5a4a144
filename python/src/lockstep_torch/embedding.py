"""Table lookups in which every index is bounded."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from . import _native
from ._call import Call, aligned
from ._gradients import Gradient
from ._ops import torch_op
from .check._lookups import before_sharded_lookup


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
            before_sharded_lookup(self, (input,))
            return super().forward(input)
        rows = input if input.dim() == 2 else input.reshape(1, input.numel())
        out = embed(self.weight, rows, padding_index=self.padding_idx, name=self.name)
        return out.view(*input.shape, self.embedding_dim)


@torch_op()
def position_ids(
    mask: Tensor, *, pad_value: int | None = None, cu_seqlens: Tensor | None = None
) -> Tensor:
    """Numbers each row's live tokens from 0, as int64, so that padding moves no token.

    A masked position gets `pad_value`; by default, the last live position before it, else 0.
    """
    with Call("position_ids", locals()) as call:
        positions = call.output_like("mask", mask, torch.int64)
        call.run(_native.position_ids, positions=positions)
    return positions
