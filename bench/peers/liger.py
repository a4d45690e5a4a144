"""Liger's nearest kernels. They give no entropy, so they do a little less than lockstep's."""

from collections.abc import Callable
from importlib import import_module

import torch

from .case import DTYPES


def logprobs(rows: int, vocab: int, dtype: str, backward: bool) -> Callable[[], object]:
    # Its forward scores all rows but the last, as after a shift.
    logits = (3 * torch.randn(rows + (not backward), vocab)).to(DTYPES[dtype])
    ids = torch.randint(vocab, (rows,))
    if not backward:
        score = import_module("liger_kernel.ops.grpo_loss").fused_selective_log_softmax
        return lambda: score(logits[None], ids[None], 1.0)
    loss = import_module("liger_kernel.transformers.functional").liger_cross_entropy
    logits.requires_grad_()
    upstream = torch.randn(rows, dtype=logits.dtype)
    return lambda: torch.autograd.grad(loss(logits, ids, reduction="none"), logits, upstream)


def full_kl(rows: int, vocab: int, dtype: str) -> Callable[[], object]:
    """Its kernel takes log-probs, so PyTorch makes those first. It has no gradient like ours."""
    divergence = import_module("liger_kernel.transformers.functional").liger_kl_div
    pair = [(3 * torch.randn(rows, vocab)).to(DTYPES[dtype]) for _ in range(2)]
    return lambda: divergence(*(x.log_softmax(-1) for x in pair), reduction="sum", log_target=True)


def embedding(vocab: int, width: int, tokens: int, dtype: str) -> Callable[[], object]:
    lookup = import_module("liger_kernel.ops.experimental.embedding").LigerEmbeddingFunction
    table, ids = torch.randn(vocab, width, dtype=DTYPES[dtype]), torch.randint(vocab, (tokens,))
    return lambda: lookup.apply(table, ids)
