"""From scores to whitened advantages. The results are targets, so they carry no gradient."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from . import _native
from ._call import Call, Preset
from ._native import RewardStats
from ._ops import torch_op
from .communicator import Collective, Ranks
from .context import ContextShard, _in_context
from .losses import KLEstimator


@torch_op()
def kl_rewards(
    logprobs: Tensor,
    *,
    ref_logprobs: Tensor,
    mask: Tensor | None,
    beta: float | Tensor,
    scores: Tensor | None = None,
    token_scores: Tensor | None = None,
    stats: RewardStats | None = None,
    estimator: KLEstimator = "k1",
    log_ratio_clamp: float | None = 20,
    kl_clamp: float | None = None,
    score_clip: float | None = None,
    placement: Literal["last_token", "after_last_token"] = "last_token",
    preset: Preset = "none",
    cu_seqlens: Tensor | None = None,
    context: ContextShard | None = None,
) -> Tensor:
    """-beta * `token_kl` + token_scores, plus each row's score at its last live token.

    logprobs, ref_logprobs, mask (batch, seq), scores (batch) -> float32 (batch, seq)

    A row with no live token gets no score. It adds to `stats`.
    `beta` may be a CPU tensor of one number, which a compiled caller can change freely.
    """
    with Call("kl_rewards", locals()) as call, _in_context(call):
        rewards = call.output_like("logprobs", logprobs)
        call.run(_native.kl_rewards, rewards=rewards)
    return rewards


def _lambdas(call: Call, lam: float | Tensor) -> dict[str, object]:
    """C++ has one field for a number, and another for a tensor."""
    if isinstance(lam, Tensor):
        return {"lam": 1, "row_lambdas": call.borrow("lam", lam)}
    return {"row_lambdas": None}


@torch_op()
def gae(
    rewards: Tensor,
    *,
    values: Tensor,
    mask: Tensor | None,
    gamma: float = 1,
    lam: float | Tensor = 0.95,
    returns_lam: float | None = None,
    holes: Literal["skip", "zero"] = "skip",
    bootstrap: Tensor | None = None,
    preset: Preset = "none",
    cu_seqlens: Tensor | None = None,
    context: ContextShard | None = None,
) -> tuple[Tensor, Tensor]:
    """Generalised advantage estimation. Returns the advantages and the returns.

    Masked steps between live ones are skipped, or with `holes="zero"` count as steps of reward 0
    and value 0. `bootstrap` (batch) is each row's value after its last live step. `lam` may have
    one value for each row, and `returns_lam` gives the returns a lambda of their own.
    """
    with Call("gae", locals()) as call, _in_context(call):
        advantages = call.output_like("rewards", rewards)
        returns = torch.empty_like(advantages)
        call.run(_native.gae, advantages=advantages, returns=returns, **_lambdas(call, lam))
    return advantages, returns


@torch_op()
def whiten(
    comm: Ranks,
    values: Tensor,
    *,
    mask: Tensor | None,
    eps: float = 1e-8,
    variance_floor: float = 0,
    unbiased: bool = True,
    keep_mean: bool = False,
    per_row: bool = False,
    label: str = "",
    preset: Preset = "none",
    cu_seqlens: Tensor | None = None,
    context: ContextShard | None = None,
) -> Tensor:
    """(x - mean) / sqrt(variance + eps), with the moments of the live values of all ranks.

    One collective. The ranks may have any numbers of rows, or none, and each result has the same
    bits however the rows are split. `keep_mean` adds the mean back, and `per_row` uses each row's
    own moments. On a GPU it waits for the stream only if there are other ranks.
    """
    with Collective("whiten", comm, locals(), takes_cuda=True) as call, _in_context(call):
        out = call.output_like("values", values)
        call.run(_native.whiten, out=out)
    return out


@torch_op()
def discounted_returns(
    rewards: Tensor,
    *,
    mask: Tensor | None,
    gamma: float = 1,
    baselines: Tensor | None = None,
    holes: Literal["skip", "zero"] = "skip",
    preset: Preset = "none",
    cu_seqlens: Tensor | None = None,
    context: ContextShard | None = None,
) -> tuple[Tensor, Tensor]:
    """For REINFORCE++ and ReMax. Returns the returns less each row's baseline, and the returns."""
    with Call("discounted_returns", locals()) as call, _in_context(call):
        returns = call.output_like("rewards", rewards)
        advantages = torch.empty_like(returns)
        call.run(_native.discounted_returns, advantages=advantages, returns=returns)
    return advantages, returns


class GroupAdvantages(NamedTuple):
    advantages: Tensor
    flat: Tensor
    """True where all of the row's group have one score."""


@torch_op()
def group_advantages(
    comm: Ranks,
    scores: Tensor,
    *,
    groups: Tensor | None = None,
    group_size: int | None = None,
    baseline: Literal["mean", "leave_one_out"] = "mean",
    scale: Literal["group", "batch", "none"] = "group",
    eps: float = 1e-6,
    keep_lone_scores: bool = False,
    preset: Preset = "none",
    label: str = "",
    rollouts: Tensor | None = None,
) -> GroupAdvantages:
    """(score - baseline) / (deviation + eps) for each row: GRPO, Dr. GRPO and RLOO.

    One collective. Rows with the same number in `groups` are a group, on whichever ranks they are;
    or `group_size` takes runs of rows. Equal scores give exactly 0, and NaN means "not scored".
    Rows with the same number in `rollouts` count once, and must have one score and one group.
    """
    with Collective("group_advantages", comm, locals(), takes_cuda=True) as call:
        advantages = call.output_like("scores", scores)
        flat = torch.empty_like(advantages, dtype=torch.bool)
        call.run(_native.group_advantages, advantages=advantages, flat=flat)
    return GroupAdvantages(advantages, flat)


@torch_op()
def shape_scores(
    scores: Tensor,
    *,
    ended: Tensor | None = None,
    unended_penalty: float = 0,
    lengths: Tensor | None = None,
    max_length: int = 0,
    overlong_buffer: int = 0,
    overlong_penalty: float = 0,
    divisor: float = 1,
    low: float | None = None,
    high: float | None = None,
) -> Tensor:
    """clamp((scores - penalties) / divisor, low, high).

    `response_mask` gives `ended` and `lengths`.
    `overlong_penalty` is reached over the last `overlong_buffer` tokens before `max_length`.
    """
    with Call("shape_scores", locals()) as call:
        out = call.output_like("scores", scores)
        call.run(_native.shape_scores, out=out)
    return out
