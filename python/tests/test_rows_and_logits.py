"""Rows, padding and the math on logits, against plain PyTorch."""

import pytest
import torch

import lockstep_torch as ls
from reference import close, leaf, poisoned

pytestmark = pytest.mark.usefixtures("device")


def check_both_ways(ours_of, exact_of, given, tolerance=1e-5):
    ours, exact = given.detach().requires_grad_(), leaf(given)
    actual, expected = ours_of(ours), exact_of(exact)
    incoming = torch.randn(expected.shape)
    ((actual * incoming).sum() + (expected * incoming).sum()).backward()
    close(actual, expected, tolerance)
    close(ours.grad, exact.grad, tolerance)
    assert exact.grad.any()


@pytest.mark.parametrize("mean", [False, True])
def test_sums_of_rows_and_their_spread(mask, mean):
    divisor = mask.sum(1).clamp(min=1) if mean else 1
    check_both_ways(
        lambda x: ls.sum_tokens(x, mask=mask, mean=mean),
        lambda x: (x * mask).sum(1) / divisor,
        torch.randn(4, 7),
    )
    values = torch.randn(4)
    close(ls.spread_to_tokens(values, mask=mask, mean=mean), (values / divisor)[:, None] * mask)


@pytest.mark.parametrize("shape", [(4, 7), (4, 7, 3)])
def test_padding_goes_and_comes_back_differentiably(mask, shape):
    check_both_ways(
        lambda x: ls.remove_padding(x, mask=mask)[0], lambda x: x[mask != 0], torch.randn(shape)
    )
    offsets = ls.row_offsets(mask)
    assert offsets.tolist() == [0, 7, 10, 10, 14]
    check_both_ways(
        lambda x: ls.restore_padding(x, offsets, mask=mask, pad_value=-1),
        lambda x: x.new_full(shape, -1).index_put((mask != 0,), x),
        torch.randn(14, *shape[2:]),
    )
    ids = torch.arange(14) + 2**60
    assert ls.restore_padding(ids, offsets, mask=mask, pad_value=2**60 + 1)[2, 0] == 2**60 + 1


def test_response_mask_feeds_the_penalties():
    tokens = torch.tensor([[5, 9, 9, 9], [5, 6, 7, 8], [5, 6, 3, 9]])
    found = ls.response_mask(tokens, [9, 3])
    assert found.mask.int().tolist() == [[1, 1, 0, 0], [1, 1, 1, 1], [1, 1, 1, 0]]
    shaped = ls.shape_scores(
        torch.ones(3),
        ended=found.ended,
        unended_penalty=10,
        lengths=found.lengths,
        max_length=4,
        overlong_buffer=2,
        overlong_penalty=1,
        divisor=2,
        low=-4,
    )
    assert shaped.tolist() == [0.5, -4, 0.25]


def test_full_kl(mask):
    ref = torch.randn(4, 7, 19)

    def exact(logits):
        p, q = (logits / 0.7).log_softmax(2), (ref.double() / 0.7).log_softmax(2)
        return (p.exp() * (p - q)).sum(2) * mask

    poisoned_ref = poisoned(ref, mask[..., None])
    check_both_ways(
        lambda x: ls.full_kl(x, ref_logits=poisoned_ref, mask=mask, temperature=0.7),
        exact,
        torch.randn(4, 7, 19),
    )


def test_soft_cap():
    check_both_ways(
        lambda x: ls.soft_cap(x, 3), lambda x: 3 * (x / 3).tanh(), 4 * torch.randn(2, 3, 19)
    )


def test_sampling_scores_its_token_and_ignores_the_batch():
    logits, ids = torch.randn(6, 2, 50)[:, -1], torch.arange(6)
    options = {"seed": -1, "temperature": 0.8, "top_k": 5}
    drawn = ls.sample_tokens(logits, row_ids=ids, step=3, **options)
    scaled = logits.double() / 0.8
    filtered = scaled.masked_fill(scaled < scaled.topk(5).values[:, -1:], -torch.inf)
    close(drawn.logprobs, scaled.log_softmax(1)[ids, drawn.tokens])
    close(drawn.filtered_logprobs, filtered.log_softmax(1)[ids, drawn.tokens])
    flipped = ls.sample_tokens(
        logits.flip(0), row_ids=ids.flip(0), step=torch.full((6,), 3), **options
    )
    assert torch.equal(flipped.tokens.flip(0), drawn.tokens)
    assert torch.equal(ls.sample_tokens(logits, greedy=True).tokens, logits.argmax(1))
    shared = ls.sample_tokens(logits, row_ids=ids, step=torch.tensor(3), **options)
    assert torch.equal(shared.tokens, drawn.tokens)


def test_spreading_to_tokens_has_a_gradient(mask):
    lengths = mask.sum(1, keepdim=True).clamp(min=1)
    check_both_ways(
        lambda x: ls.spread_to_tokens(x, mask=mask, mean=True),
        lambda x: x[:, None] * mask / lengths,
        torch.randn(4),
    )


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda ids: ls.response_mask(ids, 2**70), "end_tokens is 1180591620717411303424"),
        (lambda ids: ls.row_offsets(ids[0, 0]), r"mask is \(\)"),
        (lambda ids: ls.sample_tokens(ids.float(), greedy=True, top_k=2**70), "top_k .* int64"),
        (lambda ids: ls.sharded_logprobs(ids, ids, shard=None), "shard is of type NoneType"),
        (lambda ids: ls.sharded_embed(ids, ids, shard=3), "shard is of type int"),
        (lambda ids: ls.linear_logprobs(ids, ids, ids, shard=0), "shard is of type int"),
        (lambda _: ls.VocabShard(ls.LOCAL, 0.5, 9), "first is 0.5"),
    ],
)
def test_odd_arguments_are_named(call, said):
    with pytest.raises(ls.LockstepError, match=said):
        call(torch.zeros(2, 3, dtype=torch.int64))


def test_padding_takes_the_gradient_of_a_conjugate(mask):
    offsets, live = ls.row_offsets(mask), mask != 0
    padded = torch.randn(4, 7, dtype=torch.complex64, requires_grad=True)
    packed = padded.detach()[live].requires_grad_()
    ls.remove_padding(padded, mask=mask)[0].conj().backward(torch.full_like(packed, 1j))
    ls.restore_padding(packed, offsets, mask=mask).conj().backward(torch.full_like(padded, 1j))
    assert padded.grad.equal(live * -1j)
    assert packed.grad.equal(torch.full_like(packed, -1j))
