"""The embedding, its gradient, and packing tensors into one buffer."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._utils import _flatten_dense_tensors, _unflatten_dense_tensors

from .case import DTYPES, Case, Formulation, Tensors, compiled


def embedding(
    backward: bool, vocab: int = 50257, width: int = 768, tokens: int = 16384, dtype: str = "f32"
) -> Case:
    normal = partial(torch.randn, dtype=DTYPES[dtype])
    ids = torch.randint(vocab, (tokens,))
    if not backward:
        table, out = normal(vocab, width), normal(tokens, width)
        lookup = compiled(lambda i, t: F.embedding(i, t))
        return Case(
            {
                "eager/embedding": lambda: (F.embedding(ids, table),),
                "eager/index_select-out": lambda: (torch.index_select(table, 0, ids, out=out),),
                "compile/embedding": lambda: (lookup(ids, table),),
            }
        )

    def dense(grad: Tensor, i: Tensor) -> Tensors:  # what autograd calls
        return (torch.ops.aten.embedding_dense_backward(grad, i, vocab, -1, False),)

    upstream, grad = normal(tokens, width), normal(vocab, width)
    return Case(
        {
            "eager/dense_backward": partial(dense, upstream, ids),
            "eager/zero-index_add": lambda: (grad.zero_().index_add_(0, ids, upstream),),
            "compile/dense_backward": partial(compiled(dense), upstream, ids),
        },
        tolerance=2e-2 if dtype == "bf16" else 1e-3,
    )


def gpt2_small_shapes(d: int = 768) -> list[tuple[int, ...]]:
    block: list[tuple[int, ...]] = [
        (d,),
        (d,),
        (d, 3 * d),
        (3 * d,),
        (d, d),
        (d,),
        (d,),
        (d,),
        (d, 4 * d),
        (4 * d,),
        (4 * d, d),
        (d,),
    ]
    return [(50257, d), (1024, d)] + 12 * block + [(d,), (d,)]


def flatten(which: str, dtype: str) -> Case:
    """f32 tensors into one flat buffer of `dtype`, and back again."""
    shapes = gpt2_small_shapes() if which == "gpt2" else [(1 + 3 * (i % 20),) for i in range(1000)]
    tensors = [torch.rand(shape) for shape in shapes]
    flat = torch.zeros(sum(t.numel() for t in tensors), dtype=DTYPES[dtype])
    views = list(_unflatten_dense_tensors(flat, tensors))

    def with_utils() -> Tensors:
        packed = _flatten_dense_tensors(tensors).to(flat.dtype)
        torch._foreach_copy_(tensors, _unflatten_dense_tensors(packed, tensors))
        return tensors[-1], packed

    def with_kept_views() -> Tensors:
        torch._foreach_copy_(views, tensors)
        torch._foreach_copy_(tensors, views)
        return tensors[-1], flat

    def pack(group: Tensors) -> Tensor:
        return torch.cat([t.view(-1) for t in group]).to(flat.dtype)

    def unpack(group: Tensors, packed: Tensor) -> None:
        for t, piece in zip(group, packed.split([t.numel() for t in group]), strict=True):
            t.copy_(piece.view_as(t))

    # torch.compile gets buckets of equal shapes, which share a graph: its compile time
    # grows with the number of tensors traced.
    if which == "gpt2":
        groups = [tensors[i : i + 12] for i in range(2, 146, 12)] + [tensors[:2] + tensors[-2:]]
    else:
        groups = [tensors[i : i + 20] for i in range(0, 1000, 20)]
    fast_pack, fast_unpack = compiled(pack), compiled(unpack)

    def with_buckets() -> Tensors:
        for group, packed in zip(groups, [fast_pack(group) for group in groups], strict=True):
            fast_unpack(group, packed)
        return (tensors[-1],)

    variants: dict[str, Formulation] = {
        "eager/flatten_dense": with_utils,
        "eager/foreach-views": with_kept_views,
        "compile/buckets": with_buckets,
    }
    return Case(variants)
