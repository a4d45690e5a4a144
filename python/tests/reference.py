"""The math in plain float64 PyTorch, and inputs for it."""

import torch


def close(actual, expected, tolerance=1e-5):
    torch.testing.assert_close(
        actual.double(), expected.double(), atol=tolerance, rtol=tolerance, equal_nan=False
    )


def leaf(tensor):
    return tensor.detach().double().requires_grad_()


def ragged_mask(dtype=torch.int64):
    """A full row, a short one, an empty one, and one with left padding and a hole."""
    rows = ["1111111", "1110000", "0000000", "0110110"]
    return torch.tensor([[int(bit) for bit in row] for row in rows]).to(dtype)


def poisoned(tensor, mask):
    """With NaN wherever it is masked."""
    return tensor.detach().masked_fill(mask == 0, torch.nan)


def aggregate(losses, mask, aggregation="token_mean"):
    sums, lengths = (losses * mask).sum(1), mask.sum(1)
    rows = (lengths > 0).sum()
    return {
        "token_mean": sums.sum() / lengths.sum(),
        "seq_mean_token_mean": (sums / lengths.clamp(min=1)).sum() / rows,
        "seq_mean_token_sum": sums.sum() / rows,
    }[aggregation]


def policy_losses(logprobs, old, advantages, mask, low=0.2, high=0.2, dual=None, by_row=False):
    log_ratio = logprobs - old
    if by_row:
        log_ratio = ((log_ratio * mask).sum(1) / mask.sum(1).clamp(min=1))[:, None]
    ratio = log_ratio.exp()
    losses = torch.maximum(-advantages * ratio, -advantages * ratio.clamp(1 - low, 1 + high))
    if dual is not None:
        losses = torch.where(advantages < 0, torch.minimum(losses, -advantages * dual), losses)
    return losses


def kl(d, estimator):
    return {"k1": d, "abs": d.abs(), "k2": d * d / 2, "k3": (-d).exp() - 1 + d}[estimator]


def gae(rewards, values, mask, gamma, lam, holes="skip", bootstrap=None):
    advantages = torch.zeros(rewards.shape, dtype=torch.float64)
    for row in range(len(mask)):
        steps = mask[row].nonzero()[:, 0].tolist()
        if holes == "zero" and steps:
            steps = range(steps[-1] + 1)
        next_value, advantage = 0 if bootstrap is None else float(bootstrap[row]), 0
        for t in reversed(steps):
            live = bool(mask[row, t])
            reward, value = (float(each[row, t]) * live for each in (rewards, values))
            advantage = reward + gamma * next_value - value + gamma * lam * advantage
            advantages[row, t], next_value = advantage * live, value
    return advantages, (advantages + values) * mask


def whiten(values, mask, correction=1, eps=1e-8):
    live = values.double()[mask != 0]
    return (values - live.mean()) / (live.var(correction=correction) + eps).sqrt() * mask
