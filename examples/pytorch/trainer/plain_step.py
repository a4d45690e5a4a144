"""The same PPO step in plain PyTorch, over Gloo. It uses nothing of lockstep's."""

from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor

from .models import Policy, copy_sharing
from .options import Options
from .rollouts import Rollouts
from .stopwatch import Stopwatch

# Float32 log-probs differ by up to about this much from one implementation to the next.
ROUNDING = 1e-5


@dataclass(frozen=True)
class PlainExperience:
    rollouts: Rollouts
    beta: float
    logprobs: Tensor
    ref_logprobs: Tensor
    values: Tensor
    advantages: Tensor
    returns: Tensor
    tokens: float


@dataclass(frozen=True)
class PlainUpdate:
    loss: float
    gradients: dict[str, Tensor]
    ties: int  # Ratios within rounding of a clip bound, where the gradient jumps.


def total(tensor: Tensor) -> Tensor:
    """Sums in place over all ranks."""
    if dist.is_initialized():
        dist.all_reduce(tensor)
    return tensor


class PlainStep:
    """Runs its own copies of the models' modules, on the same weights."""

    def __init__(self, policy: Policy, reference: Policy, options: Options) -> None:
        self._policy = copy_sharing(policy, policy.parameters())
        self._reference = copy_sharing(reference, reference.parameters())
        self._options = options
        self.math_time = Stopwatch()

    def _run(self, model: Policy, batch: Rollouts) -> tuple[Tensor, Tensor, Tensor]:
        positions = (batch.attention.cumsum(1) - 1).clamp(min=0)
        logits, values = model(batch.tokens, batch.attention, positions, batch.response_length)
        with self.math_time:
            return logits, self._score(logits, batch), values

    def _score(self, logits: Tensor, batch: Rollouts) -> Tensor:
        temperature = self._options.temperature
        scaled = logits if temperature == 1 else logits / temperature
        # log_softmax errs by 2e-5 on GPT-2's logits, which would blunt the check.
        shifted = scaled - scaled.detach().amax(2, keepdim=True)
        logprobs = shifted.gather(2, batch.responses[..., None])[..., 0] - shifted.logsumexp(2)
        return torch.where(batch.mask != 0, logprobs, 0)

    @torch.no_grad()
    def prepare(self, rollouts: Rollouts, beta: float) -> PlainExperience:
        options, mask = self._options, rollouts.mask
        logprobs, ref_logprobs, values = (torch.empty(mask.shape) for _ in range(3))
        for rows in rollouts.micro_batches(options.micro_batch):
            _, logprobs[rows], values[rows] = self._run(self._policy, rollouts[rows])
            _, ref_logprobs[rows], _ = self._run(self._reference, rollouts[rows])

        total(torch.zeros(1))  # Only so that waiting for a slower rank is not timed as math.
        with self.math_time:
            advantages, returns = self._targets(rollouts, -beta * (logprobs - ref_logprobs), values)
            tokens = total(mask.sum()).item()
        return PlainExperience(
            rollouts, beta, logprobs, ref_logprobs, values, advantages, returns, tokens
        )

    def _targets(
        self, rollouts: Rollouts, rewards: Tensor, values: Tensor
    ) -> tuple[Tensor, Tensor]:
        options, mask = self._options, rollouts.mask
        values *= mask
        rewards[torch.arange(len(mask)), mask.sum(1) - 1] += rollouts.scores

        advantages = torch.zeros_like(rewards)
        next_value = next_advantage = torch.zeros(len(mask))
        for t in reversed(range(mask.shape[1])):
            delta = rewards[:, t] + options.gamma * next_value - values[:, t]
            advantages[:, t] = delta + options.gamma * options.lam * next_advantage
            next_value, next_advantage = values[:, t], advantages[:, t]
        returns = advantages + values

        live = advantages[mask != 0].double()
        tokens, summed = total(torch.tensor([len(live), live.sum()])).tolist()
        mean = summed / max(tokens, 1)
        variance = total((live - mean).square().sum()).item() / max(tokens - 1, 1)
        return (advantages - mean) / (variance + 1e-8) ** 0.5, returns

    def _other_losses(
        self, experience: PlainExperience, rows: slice, logprobs: Tensor, values: Tensor
    ) -> Tensor:
        """What each token adds to the clipped loss."""
        returns, old_values, clip = (
            experience.returns[rows],
            experience.values[rows],
            self._options.clip,
        )
        held = values.clamp(old_values - clip, old_values + clip)
        losses = torch.maximum((values - returns) ** 2, (held - returns) ** 2) / 2
        return self._options.value_weight * losses

    def backward(self, experience: PlainExperience) -> PlainUpdate:
        """The loss of all ranks' rollouts and its gradients. It clears every `.grad`."""
        options, clip = self._options, self._options.clip
        summed_loss, ties = 0.0, 0
        self._policy.zero_grad()
        for rows in experience.rollouts.micro_batches(options.micro_batch):
            batch = experience.rollouts[rows]
            logits, logprobs, values = self._run(self._policy, batch)
            self.math_time.stop_at(logits)
            with self.math_time:
                advantages = experience.advantages[rows]
                ratio = (logprobs - experience.logprobs[rows]).clamp(-20, 20).exp()
                policy_losses = torch.maximum(
                    -advantages * ratio, -advantages * ratio.clamp(1 - clip, 1 + clip)
                )
                losses = policy_losses + self._other_losses(experience, rows, logprobs, values)
                loss = (losses * batch.mask).sum() / experience.tokens
            self.math_time.backward(loss)
            summed_loss += loss.item()
            ties += int(((ratio - 1 - clip * advantages.sign()).abs() < ROUNDING).sum())

        gradients = {
            name: total(torch.zeros_like(each) if each.grad is None else each.grad)
            for name, each in self._policy.trained().items()
        }
        self._policy.zero_grad()
        sums = total(torch.tensor([summed_loss, ties], dtype=torch.float64))
        return PlainUpdate(sums[0].item(), gradients, int(sums[1]))
