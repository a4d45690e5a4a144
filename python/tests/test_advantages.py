import pytest
import torch

import lockstep_torch as ls
import reference
from reference import close, poisoned, ragged_mask


@pytest.mark.parametrize("estimator", ["k1", "k3"])
@pytest.mark.parametrize(
    ("placement", "columns"), [("last_token", [6, 2, 5]), ("after_last_token", [6, 3, 6])]
)
def test_kl_rewards(mask, estimator, placement, columns):
    logprobs, ref, dense = torch.randn(3, 4, 7)
    scores, stats = torch.tensor([0.5, -3, 9, 1.5]), ls.RewardStats()
    rewards = ls.kl_rewards(
        poisoned(logprobs, mask),
        ref_logprobs=ref,
        mask=mask,
        beta=0.1,
        scores=scores,
        token_scores=dense,
        stats=stats,
        estimator=estimator,
        score_clip=2,
        placement=placement,
    )
    kl = reference.kl(logprobs.double() - ref, estimator) * mask
    expected = dense * mask - 0.1 * kl
    expected[[0, 1, 3], columns] += torch.tensor([0.5, -2, 1.5])
    close(rewards, expected)
    summary = ls.reduce_stats(ls.LOCAL, stats)
    row_means = kl.sum(1) / mask.sum(1).clamp(min=1)
    close(
        torch.tensor(
            [summary.kl_per_token, summary.kl_per_row, summary.kl_per_row_token, summary.score]
        ),
        torch.stack([kl.sum() / 14, kl.sum() / 3, row_means.sum() / 3, (dense * mask).sum() / 3]),
    )


@pytest.mark.parametrize("holes", ["skip", "zero"])
@pytest.mark.parametrize("bootstrap", [None, [1.0, -2, 3, 0.5]])
def test_gae(mask, holes, bootstrap):
    rewards, values = torch.randn(4, 7), torch.randn(4, 7).bfloat16()
    bootstrap = bootstrap and torch.tensor(bootstrap)
    options = {"gamma": 0.9, "lam": 0.8, "holes": holes, "bootstrap": bootstrap}
    actual = ls.gae(poisoned(rewards, mask), values=values.requires_grad_(), mask=mask, **options)
    close(
        torch.stack(actual), torch.stack(reference.gae(rewards, values.detach(), mask, **options))
    )
    assert not any(each.requires_grad for each in actual)


def test_whiten_and_its_options(mask):
    values = 5 + 3 * torch.randn(4, 7)

    def whiten(**options):
        return ls.whiten(ls.LOCAL, poisoned(values, mask), mask=mask, **options)

    mean = values.double()[mask != 0].mean()
    close(whiten(), reference.whiten(values, mask))
    close(whiten(unbiased=False, eps=2), reference.whiten(values, mask, correction=0, eps=2))
    close(whiten(keep_mean=True), reference.whiten(values, mask) + mean * mask)
    close(whiten(variance_floor=100), (values - mean) / 10 * mask)
    close(whiten(per_row=True)[1], reference.whiten(values[1], mask[1]))


@pytest.mark.parametrize("split", [0, 1, 3])
def test_uneven_ranks_get_the_bits_of_one_process(two_ranks, split):
    mask = ragged_mask()
    values = torch.randn(4, 7)

    def step(comm, rows):
        whitened, stats = ls.whiten(comm, values[rows], mask=mask[rows]), ls.LossStats()
        count = ls.count_tokens(comm, mask[rows].split(1) if len(whitened) else [])
        ls.aggregate_loss(whitened.square(), mask=mask[rows], normalizer=count, stats=stats)
        return whitened, ls.reduce_stats(comm, stats).loss

    whole, whole_loss = step(ls.LOCAL, slice(4))
    assert whole_loss == pytest.approx(13 / 14)

    def body(comm):
        rows = slice(split, 4) if comm.rank else slice(split)
        whitened, loss = step(comm, rows)
        assert torch.equal(whitened, whole[rows])
        assert loss == whole_loss

    two_ranks(body)


def test_position_ids(mask):
    assert torch.equal(ls.position_ids(mask), (mask.cumsum(1) - 1).clamp(min=0))
    assert torch.equal(ls.position_ids(mask, pad_value=1), (mask.cumsum(1) - 1).where(mask != 0, 1))
    packed = ls.position_ids(torch.ones(5), cu_seqlens=torch.tensor([0, 2, 5]))
    assert packed.tolist() == [0, 1, 0, 1, 2]


def test_the_kl_controller():
    controller = ls.AdaptiveKLController(beta=0.1, target=6, horizon=100)
    assert controller.update(6.6, 50) == pytest.approx(0.1 * 1.05)
    with pytest.raises(ls.ArgumentError, match="kl is nan"):
        controller.update(float("nan"), 1)
    assert controller.beta == pytest.approx(0.1 * 1.05)
