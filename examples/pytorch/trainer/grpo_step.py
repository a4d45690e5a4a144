"""One GRPO step with lockstep: no critic, groups that span the ranks, and no logits in memory."""

import torch
from torch import Tensor

import lockstep_torch as ls

from .models import Policy
from .rollouts import Rollouts
from .step import Experience, LockstepStep


class GRPOStep(LockstepStep):
    def _run(self, model: Policy, batch: Rollouts) -> tuple[Tensor, Tensor]:
        positions = ls.position_ids(batch.attention)
        hidden = model.hidden_states(
            batch.tokens, batch.attention, positions, batch.response_length
        )
        return hidden, torch.zeros(hidden.shape[:2])

    def _score(self, model: Policy, batch: Rollouts) -> tuple[Tensor, Tensor]:
        hidden, values = self._run(model, batch)
        with self.math_time:
            logprobs, _ = ls.linear_logprobs(
                hidden,
                model.output_weight,
                batch.responses,
                mask=batch.mask,
                temperature=self._options.temperature,
            )
        return logprobs, values

    def _targets(
        self, rollouts: Rollouts, rewards: Tensor, values: Tensor
    ) -> tuple[Tensor, Tensor]:
        compared = ls.group_advantages(
            self._comm, rollouts.scores, groups=rollouts.groups, preset="trl"
        )
        return compared.advantages, rewards

    def backward(self, experience: Experience) -> float:
        stats = ls.PolicyStats()
        self._policy.zero_grad()
        for rows in experience.rollouts.micro_batches(self._options.micro_batch):
            batch = experience.rollouts[rows]
            hidden, _ = self._run(self._policy, batch)
            self.math_time.stop_at(hidden)
            with self.math_time:
                policy = ls.linear_loss(
                    hidden,
                    self._policy.output_weight,
                    batch.responses,
                    old_logprobs=experience.logprobs[rows],
                    advantages=experience.advantages[rows],
                    mask=batch.mask,
                    normalizer=experience.count,
                    stats=stats,
                    temperature=self._options.temperature,
                    clip_low=self._options.clip,
                    clip_high=self._options.clip,
                    ref_logprobs=experience.ref_logprobs[rows],
                    kl_weight=experience.beta,
                )
            self.math_time.backward(policy.loss)

        ls.all_reduce_gradients(self._comm, self._policy.trained().values())
        return ls.reduce_stats(self._comm, stats).loss
