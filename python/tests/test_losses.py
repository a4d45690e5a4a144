import pytest
import torch

import lockstep_torch as ls
import reference
from reference import aggregate, close, leaf, poisoned, ragged_mask

pytestmark = pytest.mark.usefixtures("device")

AGGREGATIONS = ["token_mean", "seq_mean_token_mean", "seq_mean_token_sum"]


def check(actual_of, expected_of, values, tolerance=1e-5):
    """Compares a loss and its gradient. NaN under the mask must change neither."""
    mask = ragged_mask()
    ours, exact = poisoned(values, mask).requires_grad_(), leaf(values)
    actual, expected = actual_of(ours), expected_of(exact)
    (3 * actual + 3 * expected).backward()
    close(actual, expected)
    close(ours.grad, exact.grad, tolerance)
    assert exact.grad.any()


@pytest.mark.parametrize("aggregation", AGGREGATIONS)
@pytest.mark.parametrize("ratio", ["token", "sequence"])
@pytest.mark.parametrize("by_row", [False, True], ids=["token advantages", "row advantages"])
def test_policy_loss(mask, aggregation, ratio, by_row):
    logprobs, old, weights = torch.randn(4, 7) / 3, torch.randn(4, 7) / 3, torch.rand(4, 7)
    advantages = torch.randn(4) if by_row else torch.randn(4, 7)
    spread = advantages.view(4, -1).double()
    check(
        lambda ours: ls.policy_loss(
            ours,
            old_logprobs=old,
            advantages=advantages,
            mask=mask,
            normalizer=ls.count_tokens(ls.LOCAL, mask),
            clip_low=0.1,
            clip_high=0.3,
            dual_clip=1.5,
            ratio=ratio,
            weights=weights,
            aggregation=aggregation,
        ),
        lambda exact: aggregate(
            weights
            * reference.policy_losses(exact, old, spread, mask, 0.1, 0.3, 1.5, ratio == "sequence"),
            mask,
            aggregation,
        ),
        logprobs,
    )


@pytest.mark.parametrize("aggregation", AGGREGATIONS)
@pytest.mark.parametrize("clip", [0.3, None])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 8e-3)])
def test_value_loss(mask, aggregation, clip, dtype, tolerance):
    values, old, returns = torch.randn(3, 4, 7).to(dtype)

    def expected(exact):
        held = exact.clamp(old.double() - clip, old.double() + clip) if clip else exact
        losses = torch.maximum((exact - returns) ** 2, (held - returns) ** 2) / 2
        return aggregate(losses, mask, aggregation)

    check(
        lambda ours: ls.value_loss(
            ours,
            old_values=old if clip else None,
            returns=returns,
            mask=mask,
            normalizer=ls.count_tokens(ls.LOCAL, mask),
            clip=clip,
            aggregation=aggregation,
        ),
        expected,
        values,
        tolerance,
    )


@pytest.mark.parametrize("estimator", ["k1", "abs", "k2", "k3"])
def test_kl_as_a_loss(mask, estimator):
    logprobs, ref = torch.randn(2, 4, 7)
    check(
        lambda ours: ls.aggregate_loss(
            ls.token_kl(ours, ref_logprobs=ref, mask=mask, estimator=estimator, kl_clamp=1),
            mask=mask,
            normalizer=mask.cpu().numpy().sum(),
        ),
        lambda exact: aggregate(reference.kl(exact - ref, estimator).clamp(-1, 1), mask),
        logprobs,
    )


def test_nan_that_comes_in_at_a_masked_position_stops_there(mask):
    logprobs = torch.randn(4, 7, requires_grad=True)
    kl = ls.token_kl(logprobs, ref_logprobs=torch.zeros(4, 7), mask=mask)
    kl.backward(poisoned(torch.ones(4, 7), mask))
    close(logprobs.grad, mask)


def test_micro_batches_give_the_bits_of_the_whole_batch(mask):
    logprobs, old, advantages = torch.randn(3, 4, 7) / 2

    def run(splits):
        ours, stats = logprobs.clone().requires_grad_(), ls.PolicyStats()
        count = ls.count_tokens(ls.LOCAL, [mask[rows] for rows in splits])
        for rows in splits:
            ls.policy_loss(
                ours[rows],
                old_logprobs=old[rows],
                advantages=advantages[rows],
                mask=mask[rows],
                normalizer=count,
                stats=stats,
            ).backward()
        return ours.grad.tolist(), repr(ls.reduce_stats(ls.LOCAL, stats))

    assert run([slice(0, 4)]) == run([slice(3, 4), slice(0, 0), slice(0, 3)])


def test_packed_rows_give_the_bits_of_padded_ones():
    mask = torch.arange(7) < torch.tensor([[7], [0], [3]])
    offsets = torch.tensor([0, 7, 7, 10])
    logprobs, old, advantages = torch.randn(3, 3, 7) / 2
    count = ls.count_tokens(ls.LOCAL, mask[mask], cu_seqlens=offsets)
    assert (count.tokens, count.rows) == (10, 2)
    common = {"normalizer": count, "aggregation": "seq_mean_token_mean"}
    for padded, packed in [(advantages, advantages[mask]), (advantages[:, 0], advantages[:, 0])]:
        assert ls.policy_loss(
            logprobs, old_logprobs=old, advantages=padded, mask=mask, **common
        ) == ls.policy_loss(
            logprobs[mask],
            old_logprobs=old[mask],
            advantages=packed,
            mask=None,
            cu_seqlens=offsets,
            **common,
        )


def test_an_empty_mask_gives_zero_loss_and_gradient():
    values, mask = torch.randn(2, 3, requires_grad=True), torch.zeros(2, 3)
    loss = ls.aggregate_loss(values, mask=mask, normalizer=ls.count_tokens(ls.LOCAL, mask))
    loss.backward()
    assert loss == 0
    assert not values.grad.any()


def test_the_policy_summary(mask):
    logprobs, old, advantages = torch.randn(3, 4, 7) / 2
    stats = ls.PolicyStats()
    loss = ls.policy_loss(
        logprobs,
        old_logprobs=old,
        advantages=advantages,
        mask=mask,
        normalizer=14,
        stats=stats,
        dual_clip=1.5,
    )
    x, sign = (logprobs - old).double()[mask != 0], advantages[mask != 0]
    low, high = (sign < 0) & (x.exp() < 0.8), (sign > 0) & (x.exp() > 1.2)
    expected = {
        "loss": loss,
        "clip_fraction": low | high,
        "clip_low_fraction": low,
        "clip_high_fraction": high,
        "dual_clip_fraction": (sign < 0) & (x.exp() > 1.5),
        "approx_kl_k1": -x,
        "approx_kl_k2": x * x / 2,
        "approx_kl_k3": x.exp() - 1 - x,
        "ratio_mean": x.exp(),
        "ratio_min": x.exp().min(),
        "ratio_max": x.exp().max(),
    }
    summary = ls.reduce_stats(ls.LOCAL, stats)
    assert (summary.tokens, summary.rows, summary.non_finite) == (14, 3, 0)
    for name, terms in expected.items():
        assert getattr(summary, name) == pytest.approx(terms.double().mean().item(), abs=1e-6), name
    stats.reset()
    assert ls.reduce_stats(ls.LOCAL, stats).tokens == 0


def test_the_value_summary(mask):
    values, returns = torch.randn(2, 4, 7)
    stats = ls.ValueStats()
    ls.value_loss(values, returns=returns, mask=mask, normalizer=14, clip=None, stats=stats)
    summary = ls.reduce_stats(ls.LOCAL, stats)
    values, returns = values.double()[mask != 0], returns.double()[mask != 0]
    squared_error = (values - returns).square().mean()
    close(
        torch.tensor([summary.loss, summary.mean_squared_error, summary.explained_variance]),
        torch.stack(
            [squared_error / 2, squared_error, 1 - (returns - values).var() / returns.var()]
        ),
    )
    for spread, of in [(summary.values, values), (summary.returns, returns)]:
        close(
            torch.tensor([spread.mean, spread.std, spread.min, spread.max]),
            torch.stack([of.mean(), of.std(correction=0), of.min(), of.max()]),
        )


@pytest.mark.parametrize("wrt", ["backward", "grad"])
def test_a_second_derivative_is_refused(wrt):
    logits = torch.randn(2, 3, 5, requires_grad=True)
    total = ls.token_logprobs(logits, torch.zeros(2, 3, dtype=torch.int64)).sum()
    (first,) = torch.autograd.grad(total, logits, create_graph=True)
    close(first, torch.eye(5)[0] - logits.softmax(2))
    penalty = first.square().sum() + logits.sum()
    with pytest.raises(ls.ArgumentError, match=r"token_logprobs.* is differentiated twice"):
        penalty.backward() if wrt == "backward" else torch.autograd.grad(penalty, logits)


def test_a_number_that_wants_a_gradient_is_refused():
    logits, tokens = torch.randn(1, 2, 3), torch.zeros(1, 2, dtype=torch.int64)
    temperature = torch.tensor(0.5, requires_grad=True, device="cpu")
    with pytest.raises(ls.ArgumentError, match="temperature is a tensor that requires grad"):
        ls.token_logprobs(logits, tokens, temperature=temperature)
    with torch.no_grad():
        found = ls.token_logprobs(logits, tokens, temperature=temperature)
    close(found, (2 * logits).log_softmax(2)[..., 0])


def test_dpo_is_not_divided_by_tokens():
    count, pairs = ls.count_tokens(ls.LOCAL, torch.ones(2, 3)), torch.zeros(2)
    with pytest.raises(ls.ArgumentError, match="give the number of pairs"):
        ls.dpo_loss(pairs, pairs, ref_chosen=None, ref_rejected=None, normalizer=count)


@pytest.mark.parametrize("factor", [1, -3, torch.inf])
def test_each_backward_pass_scales_its_own_gradient_and_leaves_masked_tokens_0(mask, factor):
    losses = torch.randn(mask.shape, requires_grad=True)
    loss = ls.aggregate_loss(losses, mask=mask, normalizer=2)
    for keeps in True, False:
        (found,) = torch.autograd.grad(factor * loss, losses, retain_graph=keeps)
        assert torch.equal(found, torch.where(mask != 0, factor / 2, 0))
        found.zero_()
