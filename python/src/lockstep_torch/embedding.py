"""Table lookups in which every index is bounded."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from . import _native
from ._call import Arguments, Call, aligned
from ._gradients import save, saved
from ._scalars import checks_scalars
from .check._lookups import before_sharded_lookup


class _Embed(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, arguments: Arguments, table: Tensor, indices: Tensor, mask: Tensor | None
    ) -> Tensor:
        with Call("embed", arguments) as call:
            call.require_tensor("table", table)
            out = table.new_empty(call.require_tensor("indices", indices).shape + table.shape[1:])
            call.run(_native.embed, out=out)
            if (row := arguments["padding_index"]) is not None and not 0 <= row < len(table):
                remedy = f"give a row of '{arguments['name']}', from 0 to {len(table) - 1}"
                call.refuse("padding_index", str(row), remedy)
        ctx.table_shape = table.shape
        save(ctx, call, table=None, indices=indices, mask=mask)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        with Call("embed_grad", saved(ctx), ctx.site) as call:
            grad_table = call.require_tensor("grad_out", grad_out).new_empty(ctx.table_shape)
            call.run(_native.embed_grad, grad_table=grad_table, grad_out=grad_out)
        return None, grad_table, None, None


@checks_scalars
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
    out: Tensor = _Embed.apply(locals(), table, indices, mask)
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


@checks_scalars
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
