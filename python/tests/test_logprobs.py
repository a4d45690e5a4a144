import pytest
import torch
from torch.utils.checkpoint import checkpoint

import lockstep_torch as ls
from reference import close, leaf, ragged_mask

pytestmark = pytest.mark.usefixtures("device")

VOCAB = 131


def expected(logits, tokens, mask, temperature=1):
    all_logprobs = (logits / temperature).log_softmax(-1)
    entropy = -(all_logprobs.exp() * all_logprobs).sum(-1)
    return all_logprobs.gather(-1, tokens[..., None])[..., 0] * mask, entropy * mask


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 8e-3), (torch.float16, 1e-3)]
)
def test_sliced_logits_and_their_gradient(dtype, tolerance):
    padded = (3 * torch.randn(4, 8, VOCAB + 5)).to(dtype).requires_grad_()
    ids, mask, weights = torch.randint(VOCAB, (4, 8)), ragged_mask(), torch.randn(2, 4, 7)
    exact = leaf(padded)
    actual = ls.token_logprobs_and_entropy(
        padded[:, :-1, :VOCAB], ids[:, 1:], mask=mask, temperature=0.7
    )
    wanted = expected(exact[:, :-1, :VOCAB], ids[:, 1:], mask, 0.7)
    for results in (actual, wanted):
        (torch.stack(results) * weights).sum().backward()
    assert actual[0].dtype == actual[1].dtype == torch.float32
    close(torch.stack(actual), torch.stack(wanted))
    close(padded.grad, exact.grad, tolerance)


@pytest.mark.parametrize("output", [0, 1], ids=["logprobs", "entropy"])
@pytest.mark.parametrize(
    "incoming",
    [lambda: torch.tensor(2.0).expand(4, 7), lambda: torch.arange(28.0).view(7, 4).T / 28],
    ids=["expanded", "transposed"],
)
def test_one_output_with_a_strided_incoming_gradient(output, incoming):
    logits = torch.randn(VOCAB, 7, 4).permute(2, 1, 0).requires_grad_()
    tokens, exact = torch.randint(VOCAB, (4, 7)), leaf(logits)
    ls.token_logprobs_and_entropy(logits, tokens)[output].backward(incoming())
    expected(exact, tokens, 1)[output].backward(incoming().double())
    close(logits.grad, exact.grad)


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.uint8, torch.int32, torch.int64, torch.float32]
)
def test_masked_positions_may_hold_anything(dtype):
    logits, tokens = torch.randn(4, 7, VOCAB), torch.randint(VOCAB, (4, 7))
    mask = ragged_mask(dtype)
    wanted = expected(logits.double(), tokens, mask != 0)[0]
    logits[mask == 0], tokens[mask == 0] = torch.nan, -7
    logprobs = ls.token_logprobs(logits.requires_grad_(), tokens.int(), mask=mask)
    logprobs.sum().backward()
    close(logprobs, wanted)
    assert not logits.grad[mask == 0].any()


def test_ignore_index_matches_cross_entropy():
    logits, labels = torch.randn(2, 5, VOCAB, requires_grad=True), torch.randint(VOCAB, (2, 5))
    labels[0, :3] = -100
    exact = leaf(logits)
    loss = -ls.token_logprobs(logits, labels, ignore_index=-100).sum()
    wanted = torch.nn.functional.cross_entropy(exact.transpose(1, 2), labels, reduction="sum")
    (loss + wanted).backward()
    close(loss, wanted)
    close(logits.grad, exact.grad)


def test_the_gradient_can_take_the_place_of_the_logits():
    source, tokens = torch.randn(2, 6, VOCAB, requires_grad=True), torch.randint(VOCAB, (2, 5))
    exact, logits = leaf(source), source * 2
    ls.token_logprobs(logits[:, :-1], tokens, overwrite_logits=True).sum().backward()
    expected(2 * exact[:, :-1], tokens, 1)[0].sum().backward()
    close(source.grad, exact.grad)
    close(logits[:, :-1], exact.grad[:, :-1] / 2)
    saved_by_tanh = ls.token_logprobs(source[:, :-1].tanh(), tokens, overwrite_logits=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved_by_tanh.sum().backward()


def test_logits_are_not_overwritten_where_autograd_would_not_notice():
    source, tokens = torch.randn(2, 5, VOCAB, requires_grad=True), torch.randint(VOCAB, (2, 5))
    exact = leaf(source)

    def score(logits):
        return ls.token_logprobs(logits, tokens, overwrite_logits=True).sum()

    score(source).backward()
    score(source[:]).backward()
    checkpoint(lambda x: score(x.tanh()), source, use_reentrant=False).backward()
    (2 * expected(exact, tokens, 1)[0] + expected(exact.tanh(), tokens, 1)[0]).sum().backward()
    close(source.grad, exact.grad)


def test_packed_rows():
    logits, tokens = torch.randn(9, VOCAB, requires_grad=True), torch.randint(VOCAB, (9,))
    exact = leaf(logits)
    logprobs = ls.token_logprobs(logits, tokens, cu_seqlens=torch.tensor([0, 4, 4, 9]))
    wanted = expected(exact, tokens, 1)[0]
    (logprobs + wanted).sum().backward()
    close(logprobs, wanted)
    close(logits.grad, exact.grad)


@pytest.mark.parametrize("shape", [(0, 5), (3, 0)])
def test_no_tokens(shape):
    logits = torch.zeros(*shape, VOCAB, requires_grad=True)
    logprobs = ls.token_logprobs(logits, torch.zeros(shape, dtype=torch.int64))
    logprobs.sum().backward()
    assert (logprobs.shape, logits.grad.shape) == (shape, logits.shape)


@pytest.mark.parametrize("changed", ["logits", "tokens", "mask"])
def test_autograd_notices_an_input_that_changed_before_backward(changed):
    inputs = {
        "logits": torch.randn(4, 7, VOCAB, requires_grad=True) * 1,
        "tokens": torch.randint(VOCAB, (4, 7)),
        "mask": ragged_mask(),
    }
    logprobs = ls.token_logprobs(**inputs)
    inputs[changed].zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        logprobs.sum().backward()


def test_a_non_finite_row_gives_nan_or_is_refused():
    logits, tokens = torch.randn(1, 2, VOCAB), torch.zeros(1, 2, dtype=torch.int64)
    logits[0, 1, 5] = torch.nan
    assert ls.token_logprobs(logits, tokens).isnan().tolist() == [[False, True]]
    with pytest.raises(ls.ArgumentError, match="logits"):
        ls.token_logprobs(logits, tokens, refuse_non_finite=True)
        ls.synchronize()
