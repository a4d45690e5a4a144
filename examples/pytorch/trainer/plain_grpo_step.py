"""The same GRPO step in plain PyTorch, over Gloo. It uses nothing of lockstep's."""

import torch
import torch.distributed as dist
from torch import Tensor

from .models import Policy
from .plain_step import PlainExperience, PlainStep, total
from .rollouts import Rollouts


class PlainGRPOStep(PlainStep):
    def _run(self, model: Policy, batch: Rollouts) -> tuple[Tensor, Tensor, Tensor]:
        positions = (batch.attention.cumsum(1) - 1).clamp(min=0)
        hidden = model.hidden_states(
            batch.tokens, batch.attention, positions, batch.response_length
        )
        with self.math_time:
            logprobs = self._score(hidden @ model.output_weight.T, batch)
        return hidden, logprobs, torch.zeros_like(logprobs)

    def _targets(
        self, rollouts: Rollouts, rewards: Tensor, values: Tensor
    ) -> tuple[Tensor, Tensor]:
        groups, scores = rollouts.groups, rollouts.scores.double()
        most = self._options.rollouts * (dist.get_world_size() if dist.is_initialized() else 1)

        def group_sum(terms: Tensor) -> Tensor:
            return total(terms.new_zeros(most).index_add_(0, groups, terms))[groups]

        count = group_sum(torch.ones_like(scores))
        centred = scores - group_sum(scores) / count
        deviation = (group_sum(centred**2) / (count - 1).clamp(min=1)).sqrt()
        return (centred / (deviation + 1e-4)).float()[:, None] * rollouts.mask, rewards

    def _other_losses(
        self, experience: PlainExperience, rows: slice, logprobs: Tensor, values: Tensor
    ) -> Tensor:
        gap = (experience.ref_logprobs[rows] - logprobs).clamp(-20, 20)
        return experience.beta * (gap.expm1() - gap)
