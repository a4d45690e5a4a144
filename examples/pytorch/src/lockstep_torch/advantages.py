"""From scores to whitened advantages. The results are targets, so they carry no gradient."""

from typing import Literal

import torch
from torch import Tensor

from . import _native
from ._call import Call
from ._native import RewardStats
from ._scalars import naming_bad_scalars
from .communicator import Collective, Communicator
from .losses import KLEstimator


@naming_bad_scalars
def kl_rewards(
    logprobs: Tensor,
    *,
    ref_logprobs: Tensor,
    mask: Tensor | None,
    beta: float,
    scores: Tensor | None = None,
    token_scores: Tensor | None = None,
    stats: RewardStats | None = None,
    estimator: KLEstimator = "k1",
    log_ratio_clamp: float | None = 20,
    kl_clamp: float | None = None,
    score_clip: float | None = None,
    placement: Literal["last_token", "after_last_token"] = "last_token",
    cu_seqlens: Tensor | None = None,
) -> Tensor:
    """-beta * `token_kl` + token_scores, plus each row's score at its last live token.

    logprobs, ref_logprobs, mask (batch, seq), scores (batch) -> float32 (batch, seq)

    A row with no live token gets no score. It adds to `stats`, and does not communicate.
    """
    with Call("kl_rewards", cu_seqlens) as call:
        rewards = call.output_like("logprobs", logprobs)
        _native.kl_rewards(
            call.context,
            logprobs=call.per_token("logprobs", logprobs),
            ref_logprobs=call.per_token("ref_logprobs", ref_logprobs),
            scores=call.maybe_per_row("scores", scores),
            token_scores=call.maybe_per_token("token_scores", token_scores),
            mask=call.maybe_per_token("mask", mask),
            rewards=call.per_token("rewards", rewards),
            stats=call.stats(stats, RewardStats),
            beta=beta,
            estimator=call.choice("estimator", estimator, _native.KLEstimator),
            log_ratio_clamp=log_ratio_clamp,
            kl_clamp=kl_clamp,
            score_clip=score_clip,
            placement=call.choice("placement", placement, _native.ScorePlacement),
        )
    return rewards


@naming_bad_scalars
def gae(
    rewards: Tensor,
    *,
    values: Tensor,
    mask: Tensor | None,
    gamma: float = 1,
    lam: float = 0.95,
    holes: Literal["skip", "zero"] = "skip",
    bootstrap: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Generalised advantage estimation. Returns the advantages and the returns.

    Masked steps between live ones are skipped, or with `holes="zero"` count as steps of reward 0
    and value 0. `bootstrap` (batch) is each row's value after its last live step.
    """
    with Call("gae", cu_seqlens) as call:
        advantages = call.output_like("rewards", rewards)
        returns = torch.empty_like(advantages)
        _native.gae(
            call.context,
            rewards=call.per_token("rewards", rewards),
            values=call.per_token("values", values),
            mask=call.maybe_per_token("mask", mask),
            bootstrap=call.maybe_per_row("bootstrap", bootstrap),
            advantages=call.per_token("advantages", advantages),
            returns=call.per_token("returns", returns),
            gamma=gamma,
            lam=lam,
            holes=call.choice("holes", holes, _native.HoleRule),
        )
    return advantages, returns


@naming_bad_scalars
def whiten(
    comm: Communicator,
    values: Tensor,
    *,
    mask: Tensor | None,
    eps: float = 1e-8,
    variance_floor: float = 0,
    unbiased: bool = True,
    keep_mean: bool = False,
    per_row: bool = False,
    label: str = "",
    cu_seqlens: Tensor | None = None,
) -> Tensor:
    """(x - mean) / sqrt(variance + eps), with the moments of the live values of all ranks.

    One collective. The ranks may have any numbers of rows, or none, and each result has the same
    bits however the rows are split. `keep_mean` adds the mean back, and `per_row` uses each row's
    own moments. On a GPU it waits for the stream only if there are other ranks.
    """
    with Collective("whiten", comm, cu_seqlens, takes_cuda=True) as call:
        out = call.output_like("values", values)
        _native.whiten(
            call.context,
            call.group,
            values=call.per_token("values", values),
            mask=call.maybe_per_token("mask", mask),
            out=call.per_token("out", out),
            eps=eps,
            variance_floor=variance_floor,
            unbiased=unbiased,
            keep_mean=keep_mean,
            per_row=per_row,
            label=label,
        )
    return out
