"""One PPO step with lockstep. No collective is inside a loop over micro-batches."""

from dataclasses import dataclass

import torch
from torch import Tensor

import lockstep_torch as ls

from .models import Policy
from .options import Options
from .rollouts import Rollouts
from .stopwatch import Stopwatch


@dataclass(frozen=True)
class Experience:
    rollouts: Rollouts
    beta: float
    logprobs: Tensor
    ref_logprobs: Tensor
    values: Tensor
    advantages: Tensor
    returns: Tensor
    count: ls.TokenCount
    summary: ls.RewardSummary


class LockstepStep:
    """The policy's and the reference's embeddings are replaced by checked ones."""

    def __init__(
        self, comm: ls.Communicator, policy: Policy, reference: Policy, options: Options
    ) -> None:
        ls.check_embeddings(policy.language_model, "policy")
        ls.check_embeddings(reference.language_model, "reference")
        self._comm = comm
        self._policy = policy
        self._reference = reference
        self._options = options
        self.math_time = Stopwatch()

    def _run(self, model: Policy, batch: Rollouts) -> tuple[Tensor, Tensor]:
        """The model's output, and the values."""
        positions = ls.position_ids(batch.attention)
        logits, values = model(batch.tokens, batch.attention, positions, batch.response_length)
        return logits, values

    def _score(self, model: Policy, batch: Rollouts) -> tuple[Tensor, Tensor]:
        """The log-probs and the values."""
        logits, values = self._run(model, batch)
        with self.math_time:
            logprobs = ls.token_logprobs(
                logits,
                batch.responses,
                mask=batch.mask,
                temperature=self._options.temperature,
                refuse_non_finite=True,
            )
        return logprobs, values

    @torch.no_grad()
    def prepare(self, rollouts: Rollouts, beta: float) -> Experience:
        """Turns this rank's rollouts, of which there may be none, into targets."""
        options, mask = self._options, rollouts.mask
        logprobs, ref_logprobs, values = (torch.empty(mask.shape) for _ in range(3))
        for rows in rollouts.micro_batches(options.micro_batch):
            logprobs[rows], values[rows] = self._score(self._policy, rollouts[rows])
            ref_logprobs[rows], _ = self._score(self._reference, rollouts[rows])

        ls.barrier(self._comm)  # Only so that waiting for a slower rank is not timed as math.
        with self.math_time:
            stats = ls.RewardStats()
            rewards = ls.kl_rewards(
                logprobs,
                ref_logprobs=ref_logprobs,
                scores=rollouts.scores,
                mask=mask,
                beta=beta,
                stats=stats,
            )
            advantages, returns = self._targets(rollouts, rewards, values)
            count = ls.count_tokens(self._comm, mask)
        summary = ls.reduce_stats(self._comm, stats)
        return Experience(
            rollouts, beta, logprobs, ref_logprobs, values, advantages, returns, count, summary
        )

    def _targets(
        self, rollouts: Rollouts, rewards: Tensor, values: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The advantages and the returns."""
        options, mask = self._options, rollouts.mask
        advantages, returns = ls.gae(
            rewards, values=values, mask=mask, gamma=options.gamma, lam=options.lam
        )
        return ls.whiten(self._comm, advantages, mask=mask), returns

    def backward(self, experience: Experience) -> float:
        """Returns the loss of all ranks' rollouts, and leaves its gradient in every `.grad`."""
        options = self._options
        policy_stats, value_stats = ls.PolicyStats(), ls.ValueStats()
        self._policy.zero_grad()
        for rows in experience.rollouts.micro_batches(options.micro_batch):
            batch = experience.rollouts[rows]
            logits, values = self._run(self._policy, batch)
            self.math_time.stop_at(logits)
            with self.math_time:
                mask = batch.mask
                policy = ls.logits_loss(
                    logits,
                    batch.responses,
                    old_logprobs=experience.logprobs[rows],
                    advantages=experience.advantages[rows],
                    mask=mask,
                    normalizer=experience.count,
                    stats=policy_stats,
                    temperature=options.temperature,
                    overwrite_logits=True,
                    clip_low=options.clip,
                    clip_high=options.clip,
                )
                value_loss = ls.value_loss(
                    values,
                    old_values=experience.values[rows],
                    returns=experience.returns[rows],
                    mask=mask,
                    normalizer=experience.count,
                    stats=value_stats,
                    clip=options.clip,
                    grad_scale=options.value_weight,
                )
            self.math_time.backward(policy.loss, value_loss)

        ls.all_reduce_gradients(self._comm, self._policy.parameters())
        of_policy = ls.reduce_stats(self._comm, policy_stats)
        of_values = ls.reduce_stats(self._comm, value_stats)
        return of_policy.loss + options.value_weight * of_values.loss
