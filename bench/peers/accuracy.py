"""Each kernel's error against double precision, beside that of PyTorch in float32."""

import importlib
import importlib.util
from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from . import logprobs, per_token
from .case import Formulation, Tensors
from .report import table

ls = importlib.import_module("lockstep_torch")


def _with_gradient(function: Formulation, first: Tensor, *others: Tensor) -> Tensors:
    """The results, and then the first operand's gradient under fixed incoming ones."""
    first = first.detach().requires_grad_()
    results = function(first, *others)
    dice = torch.Generator().manual_seed(1)
    incoming = [
        torch.randn(each.shape, generator=dice).to(each.dtype) if each.dim() else each.new_ones(())
        for each in results
    ]
    return (*results, *torch.autograd.grad(results, first, incoming))


def _rows(
    name: str, results: str, ours: Formulation, theirs: Formulation, *operands: Tensor
) -> Iterator[str]:
    """`results` names them. One called gradient comes last."""
    if results.endswith("gradient"):
        ours, theirs = partial(_with_gradient, ours), partial(_with_gradient, theirs)
    exact = theirs(*(each.double() if each.is_floating_point() else each for each in operands))
    sides = ours(*operands), theirs(*operands)
    for result, wanted, *got in zip(results.split(", "), exact, *sides, strict=True):
        own, other = (((each - wanted).abs().max() / wanted.abs().max()).item() for each in got)
        yield f"{name} | {result} | {own:.1e} | {other:.1e} | {'worse' if own > other else ''}"


def _scores(logits: Tensor, ids: Tensor) -> Tensors:
    logp = logits.log_softmax(-1)
    return logp.gather(-1, ids[..., None])[..., 0], -(logp.exp() * logp).sum(-1)


def _full_kl(logits: Tensor, ref: Tensor) -> Tensors:
    logp = logits.log_softmax(-1)
    return ((logp.exp() * (logp - ref.log_softmax(-1))).sum(-1),)


def _logits_rows() -> Iterator[str]:
    ids = torch.randint(50257, (1, 128))
    for kind in "random", "flat", "real":
        if kind != "real" or importlib.util.find_spec("transformers"):
            logits = logprobs.draw_logits(512, 50257, kind)[None, :128]
            results = "log-prob, entropy, gradient"
            yield from _rows(
                f"Log-probs, {kind}", results, ls.token_logprobs_and_entropy, _scores, logits, ids
            )
    logits, ref = 2 * torch.randn(2, 1, 128, 50257)
    yield from _rows(
        "Full KL",
        "KL, gradient",
        lambda x, y: (ls.full_kl(x, ref_logits=y),),
        _full_kl,
        logits,
        ref,
    )
    yield from _rows(
        "Soft cap",
        "value, gradient",
        lambda x: (ls.soft_cap(x, 30),),
        lambda x: (30 * (x / 30).tanh(),),
        10 * logits,
    )


def _token_rows() -> Iterator[str]:
    mask = per_token.right_padded_mask(64, 1024)
    first, second, third = torch.randn(3, 64, 1024)
    moved = first + 0.3 * torch.randn(64, 1024)
    on_kink = (((moved - first).exp() - 1).abs() - 0.2).abs() < 1e-4
    moved = torch.where(on_kink, first, moved)
    count = ls.count_tokens(ls.LOCAL, mask)

    def mean(losses: Callable[..., Tensor]) -> Formulation:
        return lambda *operands: ((losses(*operands) * mask).sum() / mask.sum(),)

    def clipped(new: Tensor, old: Tensor, advantages: Tensor) -> Tensor:
        ratio = (new - old).exp()
        return -torch.minimum(advantages * ratio, advantages * ratio.clamp(0.8, 1.2))

    def squared(new: Tensor, old: Tensor, returns: Tensor) -> Tensor:
        held = new.clamp(old - 0.2, old + 0.2)
        return torch.maximum((new - returns).square(), (held - returns).square()) / 2

    def gae(rewards: Tensor, values: Tensor) -> Tensors:
        return tuple(ls.gae(rewards, values=values, mask=mask, gamma=per_token.GAMMA))

    def whiten(values: Tensor) -> Tensors:
        return (ls.whiten(ls.LOCAL, values, mask=mask),)

    def policy(new: Tensor, old: Tensor, given: Tensor) -> Tensors:
        return (
            ls.policy_loss(new, old_logprobs=old, advantages=given, mask=mask, normalizer=count),
        )

    def value(new: Tensor, old: Tensor, given: Tensor) -> Tensors:
        return (ls.value_loss(new, old_values=old, returns=given, mask=mask, normalizer=count),)

    def k3(new: Tensor, ref: Tensor) -> Tensors:
        return (ls.token_kl(new, ref_logprobs=ref, mask=None, estimator="k3"),)

    def plain_k3(new: Tensor, ref: Tensor) -> Tensors:
        return ((ref - new).exp() - (ref - new) - 1,)

    loop = partial(per_token.gae_loop, mask=mask)
    yield from _rows("GAE", "advantage, return", gae, loop, second, third)
    plain_whiten = partial(per_token.whiten_plain, mask=mask)
    yield from _rows("Whitening", "value", whiten, plain_whiten, first + 1)
    yield from _rows("Policy loss", "loss, gradient", policy, mean(clipped), moved, first, second)
    yield from _rows("Value loss", "loss, gradient", value, mean(squared), moved, first, second)
    yield from _rows("KL by k3", "KL, gradient", k3, plain_k3, moved, first)
    ids = torch.randint(100, (1, 16384))
    ours = partial(_with_gradient, lambda rows: (ls.embed(rows, ids),))
    theirs = partial(_with_gradient, lambda rows: (F.embedding(ids, rows),))
    yield from _rows(
        "Embedding",
        "table's sums",
        lambda x: ours(x)[1:],
        lambda x: theirs(x)[1:],
        torch.randn(100, 64),
    )


def compare() -> str:
    torch.manual_seed(0)
    heading = "Kernel | Result | lockstep | PyTorch | lockstep is"
    return table(heading, (row for rows in (_logits_rows(), _token_rows()) for row in rows))
