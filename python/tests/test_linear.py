"""Log-probs without logits, and a vocabulary over two ranks."""

import pytest
import torch

import lockstep_torch as ls
from reference import close, leaf, ragged_mask


def layer(dtype=torch.float32):
    return (
        torch.randn(4, 8, 6).to(dtype)[:, :-1],
        torch.randn(300, 6).div(2).to(dtype),
        torch.randint(300, (4, 7)),
    )


def scores_of(logits, tokens, mask):
    logprobs = (logits / 0.9).log_softmax(2)
    return logprobs.gather(2, tokens[..., None])[..., 0] * mask, -(logprobs.exp() * logprobs).sum(
        2
    ) * mask


def backward(logprobs, entropy):
    (logprobs.square().sum() / 20 - entropy.sum()).backward()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 6e-2)])
@pytest.mark.parametrize("workspace_bytes", [7000, 1 << 20])
def test_both_gradients(mask, dtype, tolerance, workspace_bytes):
    hidden, weight, tokens = layer(dtype)
    exact = leaf(hidden), leaf(weight)
    expected = scores_of(5 * (exact[0] @ exact[1].T / 5).tanh(), tokens, mask)
    actual = ls.linear_logprobs(
        hidden.requires_grad_(),
        weight.requires_grad_(),
        tokens,
        mask=mask,
        temperature=0.9,
        soft_cap=5,
        workspace_bytes=workspace_bytes,
    )
    with torch.autocast(hidden.device.type):  # It must not reach the backward pass's products.
        backward(*actual)
    backward(*expected)
    for mine, theirs in zip(
        (*actual, hidden.grad, weight.grad), (*expected, exact[0].grad, exact[1].grad), strict=True
    ):
        close(mine, theirs, tolerance)


def test_an_error_in_the_product_comes_through(monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError("no room")

    monkeypatch.setattr("lockstep_torch.linear._multiply", fail)
    with pytest.raises(torch.OutOfMemoryError, match="no room"):
        ls.linear_logprobs(*layer())


@pytest.mark.usefixtures("backward_after_fork")
def test_uneven_padded_shards_give_the_whole_vocabulary(two_ranks):
    (hidden, weight, tokens), mask = layer(), ragged_mask()
    exact = leaf(hidden), leaf(weight)
    logits = exact[0] @ exact[1].T
    logits.retain_grad()
    expected = scores_of(logits, tokens, mask)
    backward(*expected)

    def body(comm):
        def own(whole, axis, padding):
            extra = torch.full_like(whole.narrow(axis, 0, 4), padding)
            return (
                torch.cat([whole, extra], axis)
                .detach()
                .float()
                .tensor_split([100], axis)[comm.rank]
            )

        shard = ls.VocabShard(comm, 100 * comm.rank, 300)
        options = {"shard": shard, "mask": mask, "temperature": 0.9}
        part, states, table = (
            each.requires_grad_()
            for each in (own(logits, 2, torch.nan), hidden.clone(), own(weight, 0, torch.nan))
        )
        for actual in (
            ls.sharded_logprobs(part, tokens, **options),
            ls.linear_logprobs(states, table, tokens, **options),
        ):
            close(torch.stack(actual), torch.stack(expected))
            backward(*actual)
        close(part.grad, own(logits.grad, 2, 0))
        close(states.grad, exact[0].grad)
        close(table.grad, own(exact[1].grad, 0, 0))

        table.grad = None
        vectors = ls.sharded_embed(table, tokens, shard=shard)
        assert torch.equal(vectors, weight[tokens])
        vectors.sum().backward()
        close(table.grad[:, 0], own(tokens.flatten().bincount(minlength=300), 0, 0))

    two_ranks(body)


def test_hidden_states_as_a_matrix(device):
    hidden, weight, tokens = layer()
    ours = hidden[0].clone().requires_grad_(), weight.requires_grad_()
    exact = leaf(hidden[:1]), leaf(weight)
    actual = ls.linear_logprobs(*ours, tokens[0], temperature=0.9)
    expected = scores_of(exact[0] @ exact[1].T, tokens[:1], 1)
    close(torch.stack(actual), torch.cat(expected))
    backward(*actual)
    backward(*expected)
    close(ours[0].grad, exact[0].grad[0])
    close(ours[1].grad, exact[1].grad)
