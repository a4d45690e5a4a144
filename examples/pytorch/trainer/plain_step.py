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
    logprobs: Tensor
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
            temperature = self._options.temperature
            scaled = logits if temperature == 1 else logits / temperature
            # log_softmax errs by 2e-5 on GPT-2's logits, which would blunt the check.
            shifted = scaled - scaled.detach().amax(2, keepdim=True)
            logprobs = shifted.gather(2, batch.responses[..., None])[..., 0] - shifted.logsumexp(2)
            logprobs = torch.where(batch.mask != 0, logprobs, 0)
        return logits, logprobs, values

    @torch.no_grad()
    def prepare(self, rollouts: Rollouts, beta: float) -> PlainExperience:
        options, mask = self._options, rollouts.mask
        logprobs, ref_logprobs, values = (torch.empty(mask.shape) for _ in range(3))
        for rows in rollouts.micro_batches(options.micro_batch):
            _, logprobs[rows], values[rows] = self._run(self._policy, rollouts[rows])
            _, ref_logprobs[rows], _ = self._run(self._reference, rollouts[rows])

        total(torch.zeros(1))  # Only so that waiting for a slower rank is not timed as math.
        with self.math_time:
            values *= mask
            rewards = -beta * (logprobs - ref_logprobs)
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
            advantages = (advantages - mean) / (variance + 1e-8) ** 0.5
        return PlainExperience(rollouts, logprobs, values, advantages, returns, tokens)

    def backward(self, experience: PlainExperience) -> PlainUpdate:
        """The loss of all ranks' rollouts and its gradients. It clears every `.grad`."""
        options, clip = self._options, self._options.clip
        summed_loss, ties = 0.0, 0
        self._policy.zero_grad()
        for rows in experience.rollouts.micro_batches(options.micro_batch):
            batch = experience.rollouts[rows]
            logits, logprobs, values = self._run(self._policy, batch)
            with self.math_time:
                advantages, returns = experience.advantages[rows], experience.returns[rows]
                old_values = experience.values[rows]
                ratio = (logprobs - experience.logprobs[rows]).clamp(-20, 20).exp()
                policy_losses = torch.maximum(
                    -advantages * ratio, -advantages * ratio.clamp(1 - clip, 1 + clip)
                )
                held = values.clamp(old_values - clip, old_values + clip)
                value_losses = torch.maximum((values - returns) ** 2, (held - returns) ** 2) / 2
                losses = policy_losses + options.value_weight * value_losses
                loss = (losses * batch.mask).sum() / experience.tokens
            self.math_time.backward(loss, logits)
            summed_loss += loss.item()
            ties += int(((ratio - 1 - clip * advantages.sign()).abs() < ROUNDING).sum())

        gradients = {
            name: total(torch.zeros_like(each) if each.grad is None else each.grad)
            for name, each in self._policy.trained().items()
        }
        self._policy.zero_grad()
        sums = total(torch.tensor([summed_loss, ties], dtype=torch.float64))
        return PlainUpdate(sums[0].item(), gradients, int(sums[1]))
