"""Arguments in the forms that trainers hold them in."""

import pytest
import torch

import lockstep_torch as ls
from op_cases import cases, with_gradients
from reference import close, leaf

pytestmark = pytest.mark.usefixtures("device")
LOSSES = ["policy_loss", "value_loss", "aggregate_loss", "dpo_loss", "pairwise_loss"]


@pytest.mark.parametrize(
    ("value", "dtype"), [(7, torch.int64), ([2.5], torch.bfloat16), (0.1, torch.float64)]
)
def test_a_tensor_as_the_normalizer(mask, value, dtype):
    values, stats = torch.randn(4, 7, requires_grad=True), ls.LossStats()
    normalizer = torch.tensor(value, dtype=dtype)
    loss = ls.aggregate_loss(values, mask=mask, normalizer=normalizer, stats=stats)
    loss.backward()
    expected = values.double()[mask != 0].sum().item() / normalizer.item()
    assert ls.reduce_stats(ls.LOCAL, stats).loss == pytest.approx(expected, rel=1e-6)
    assert loss == ls.aggregate_loss(values, mask=mask, normalizer=normalizer.item())
    close(values.grad, (mask != 0) / normalizer.double())


@pytest.mark.parametrize("value", ["0", "-2", "nan", "inf"])
def test_a_tensor_that_cannot_divide_is_refused(value):
    with pytest.raises(ls.ArgumentError, match=f"normalizer is {value}"):
        ls.aggregate_loss(torch.ones(2, 3), mask=None, normalizer=torch.tensor(float(value)))
        ls.synchronize()


@pytest.mark.parametrize("name", LOSSES)
def test_grad_scale_multiplies_only_the_gradients(name):
    function, arguments = cases()[name]
    plain, scaled = (
        with_gradients(function(**arguments | {"grad_scale": scale}), arguments) for scale in (1, 4)
    )
    assert plain[0] == scaled[0]
    close(torch.stack(scaled[1:]), 4 * torch.stack(plain[1:]))


@pytest.mark.parametrize("packed", [False, True])
def test_advantages_as_a_column(packed):
    logprobs, advantages = torch.randn(3, 2) / 20, torch.randn(3, 1)
    ours = logprobs.flatten() if packed else logprobs
    loss = ls.policy_loss(
        ours,
        old_logprobs=torch.zeros_like(ours),
        advantages=advantages,
        mask=None,
        normalizer=6,
        cu_seqlens=torch.tensor([0, 2, 4, 6]) if packed else None,
    )
    close(loss, (-advantages * logprobs.exp()).mean())


def test_logits_as_a_matrix():
    logits, ref = torch.randn(6, 9, requires_grad=True), torch.randn(6, 9)
    tokens, mask, exact = torch.randint(9, (6,)), torch.arange(6) != 2, leaf(logits)
    capped = ls.soft_cap(logits, 3)
    logprobs, entropy = ls.token_logprobs_and_entropy(capped, tokens, mask=mask)
    actual = torch.stack([logprobs, entropy, ls.full_kl(capped, ref_logits=ref, mask=mask)])
    every = (3 * (exact / 3).tanh()).log_softmax(1)
    terms = every[range(6), tokens], -(every.exp() * every).sum(1)
    kl = (every.exp() * (every - ref.double().log_softmax(1))).sum(1)
    expected = torch.stack([*terms, kl]) * mask
    close(actual, expected)
    (actual.square().sum() + expected.square().sum()).backward()
    close(logits.grad, exact.grad)
    with pytest.raises(ls.IndexOutOfRange) as raised:
        ls.token_logprobs(logits, torch.tensor([0, 0, 0, 0, 9, 0]))
        ls.synchronize()
    assert raised.value.row == 4
