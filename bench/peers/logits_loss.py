"""PPO's loss with an entropy bonus, from logits to their gradient."""

from functools import partial

import torch
from torch import Tensor

from .case import DTYPES, Case, Formulation, Tensors, compiled
from .logprobs import LN2, by_sums

CLIP, ENTROPY_WEIGHT = 0.2, 0.01


def _loss(logits: Tensor, ids: Tensor, old: Tensor, advantages: Tensor) -> Tensors:
    logprobs, entropy = by_sums(logits, ids)
    ratio = (logprobs - old).exp()
    surrogate = torch.minimum(advantages * ratio, advantages * ratio.clamp(1 - CLIP, 1 + CLIP))
    return (-(surrogate + ENTROPY_WEIGHT * entropy).mean(),)


def _by_hand(logits: Tensor, ids: Tensor, old: Tensor, advantages: Tensor) -> Tensors:
    """Base 2, and the gradient from the forward's exponentials."""
    x = logits.float()
    shifted = (x - x.amax(-1, keepdim=True)) * (1 / LN2)
    e = shifted.exp2()
    total = e.sum(-1)
    mean = LN2 * (e * shifted).sum(-1) / total
    ratio = (LN2 * shifted.gather(-1, ids[:, None])[:, 0] - total.log() - old).exp()
    plain, clipped = advantages * ratio, advantages * ratio.clamp(1 - CLIP, 1 + CLIP)
    loss = -(torch.minimum(plain, clipped) + ENTROPY_WEIGHT * (total.log() - mean)).mean()
    d_logp, d_entropy = -plain * (plain <= clipped) / len(ids), -ENTROPY_WEIGHT / len(ids)
    offset, slope = (d_entropy * mean - d_logp) / total, -LN2 * d_entropy / total
    grad = (e * (offset[:, None] + slope[:, None] * shifted)).to(logits.dtype)
    return loss, grad.scatter_add_(1, ids[:, None], d_logp[:, None].to(grad.dtype))


def case(rows: int, vocab: int, dtype: str) -> Case:
    logits = (3 * torch.randn(rows, vocab)).to(DTYPES[dtype]).requires_grad_()
    ids = torch.randint(vocab, (rows,))
    others = ids, by_sums(logits.detach(), ids)[0], torch.randn(rows)

    def by_autograd(form: Formulation) -> Tensors:
        loss = form(logits, *others)[0]
        return loss, *torch.autograd.grad(loss, logits)

    return Case(
        {
            "compile/sums": partial(by_autograd, compiled(_loss)),
            "compile/by-hand": partial(compiled(_by_hand), logits.detach(), *others),
        },
        1e-2 if dtype == "bf16" else 1e-3,
    )
