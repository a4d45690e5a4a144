"""The losses and weights beyond PPO's, against plain PyTorch."""

import pickle

import pytest
import torch
from torch.nn.functional import softplus

import lockstep_torch as ls
from reference import aggregate, close, leaf, policy_losses

pytestmark = pytest.mark.usefixtures("device")


def test_the_kl_and_entropy_terms_reach_both_operands(mask):
    old, ref, advantages = torch.randn(4, 7) / 3, torch.randn(4, 7), torch.randn(4)
    ours = [torch.randn(4, 7).div(3).requires_grad_() for _ in range(2)]
    logprobs, entropy = exact = [leaf(each) for each in ours]
    stats = ls.PolicyStats()
    actual = ls.policy_loss(
        ours[0],
        old_logprobs=old,
        advantages=advantages,
        mask=mask,
        normalizer=14,
        stats=stats,
        ref_logprobs=ref,
        kl_weight=0.3,
        entropy=ours[1],
        entropy_weight=0.1,
    )
    kl = (ref - logprobs).expm1() - (ref - logprobs)
    expected = aggregate(
        policy_losses(logprobs, old, advantages[:, None], mask) + 0.3 * kl - 0.1 * entropy, mask
    )
    (2 * actual + 2 * expected).backward()
    close(actual, expected)
    for mine, theirs in zip(ours, exact, strict=True):
        close(mine.grad, theirs.grad)
    assert ls.reduce_stats(ls.LOCAL, stats).kl_per_token == pytest.approx(
        aggregate(kl, mask).item()
    )


@pytest.mark.parametrize("loss", ["dpo", "pairwise"])
def test_losses_on_pairs(loss):
    ours = [torch.randn(5, requires_grad=True) for _ in range(2)]
    chosen, rejected = exact = [leaf(each) for each in ours]
    first, second, stats = torch.randn(5), torch.randn(5), ls.PreferenceStats()
    pairs = ls.count_rows(ls.LOCAL, 5)
    if loss == "dpo":
        actual = ls.dpo_loss(
            *ours, ref_chosen=first, ref_rejected=second, normalizer=pairs, stats=stats, beta=0.5
        )
        gap = (chosen - first) - (rejected - second)
        expected = softplus(-0.5 * gap).mean()
    else:
        actual = ls.pairwise_loss(
            *ours, margins=first, normalizer=pairs, stats=stats, centering=0.1
        )
        gap = chosen - rejected
        expected = (softplus(first - gap) + 0.1 * (chosen + rejected) ** 2).mean()
    (actual + expected).backward()
    close(actual, expected)
    for mine, theirs in zip(ours, exact, strict=True):
        close(mine.grad, theirs.grad)
    assert ls.reduce_stats(ls.LOCAL, stats).accuracy == (gap > 0).double().mean().item()


def test_weights_chain(mask):
    old, rollout, entropy = torch.randn(4, 7) / 3, torch.randn(4, 7) / 3, torch.rand(4, 7)
    advantages, stats = torch.tensor([-1.0, 1, 1, -1]), ls.ImportanceStats()
    weights, kept = ls.importance_weights(
        old, rollout_logprobs=rollout, mask=mask, high=1.2, stats=stats
    )
    expected = (old - rollout).exp() * mask
    assert torch.equal(kept, (expected <= 1.2) * mask.float())
    expected = expected.clamp(max=1.2)
    assert ls.reduce_stats(ls.LOCAL, stats).weight_mean == pytest.approx(expected.sum().item() / 14)
    weights = ls.normalize_weights(ls.LOCAL, weights, mask=mask)
    weights = ls.keep_above_quantile(ls.LOCAL, entropy, mask=mask, quantile=0.4, weights=weights)
    weights = ls.drop_stale_rows(
        old,
        rollout_logprobs=old + torch.tensor([[1], [1], [1], [0]]),
        advantages=advantages,
        mask=mask,
        limit=0.5,
        weights=weights,
    )
    expected = expected * 14 / expected.sum() * (entropy >= entropy[mask != 0].quantile(0.4))
    expected[0] = 0
    close(weights, expected)


def test_groups_returns_and_presets(mask):
    scores, groups = torch.tensor([1.0, 5, 3, 7, 7, 2]), torch.tensor([4, 0, 4, -1, -1, 4])
    found = ls.group_advantages(ls.LOCAL, scores, groups=groups, eps=0)
    assert found.advantages.tolist() == [-1, 0, 1, 0, 0, 0]
    assert found.flat.tolist() == [False, True, False, True, True, False]
    assert (
        ls.group_advantages(
            ls.LOCAL, scores, groups=groups, scale="none", preset="verl"
        ).advantages[1]
        == 5
    )

    rewards, baselines = torch.randn(4, 7), torch.randn(4)
    expected = (rewards * mask).flip(1).cumsum(1).flip(1) * mask
    advantages, returns = ls.discounted_returns(rewards, mask=mask, baselines=baselines)
    close(returns, expected)
    close(advantages, (expected - baselines[:, None]) * mask)
    advantages, returns = ls.gae(
        rewards, values=torch.zeros(4, 7), mask=mask, lam=torch.zeros(4), returns_lam=1
    )
    close(advantages, rewards * mask)
    close(returns, expected)


def test_a_non_finite_input_is_placed(mask):
    stats, losses = ls.LossStats(), torch.zeros(4, 7)
    ls.aggregate_loss(losses, mask=mask, normalizer=1, stats=stats)
    assert ls.reduce_stats(ls.LOCAL, stats).first_non_finite is None
    losses[3, 0] = losses[3, 4] = torch.nan
    ls.aggregate_loss(losses, mask=mask, normalizer=1, stats=stats)
    place = ls.reduce_stats(ls.LOCAL, stats).first_non_finite
    assert (place.rank, place.call, place.row, place.column) == (0, 1, 3, 4)


def test_state_survives_a_checkpoint(tmp_path):
    scores, running = torch.randn(9), ls.RunningMoments()
    for part in scores.split(4):
        running.update(ls.masked_moments(ls.LOCAL, part))
    running.save_state(tmp_path / "moments")
    loaded = ls.RunningMoments()
    loaded.load_state(tmp_path / "moments")
    assert loaded.scale == pytest.approx(scores.std().item())

    controller = ls.FixedKLController(beta=0)
    controller.restore_state(ls.FixedKLController(beta=0.5).state_bytes())
    assert controller.update(9, 9) == 0.5
    with pytest.raises(ls.ArgumentError, match="the state of running_moments"):
        ls.AdaptiveKLController(beta=1, target=1).load_state(tmp_path / "moments")


def test_state_can_be_pickled():
    running = ls.RunningMoments()
    running.update(ls.masked_moments(ls.LOCAL, torch.randn(9)))
    for kept in running, ls.AdaptiveKLController(beta=2, target=3), ls.FixedKLController(beta=4):
        again = pickle.loads(pickle.dumps(kept))
        assert type(again) is type(kept)
        assert again.state_bytes() == kept.state_bytes()
