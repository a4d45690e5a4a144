"""Kept sets, log-probs at given tokens, penalties, the head's bias, and unsigned tokens."""

import pytest
import torch

import lockstep_torch as ls
from reference import close, leaf

VOCAB = 40


def head():
    return torch.randn(4, 7, 6), torch.randn(VOCAB, 6) / 2, torch.randn(VOCAB)


def logits_of(hidden, weight, bias):
    return 3 * ((hidden @ weight.T + bias) * 0.5 / 3).tanh()


def compare(results, inputs, wanted, exact):
    """The results, and the gradients of a function of them."""
    for outputs, operands in (results, inputs), (wanted, exact):
        sum(each.sin().sum() for each in outputs).backward(inputs=operands)
    for ours, theirs in zip(results, wanted, strict=True):
        close(ours, theirs, 1e-5)
    for ours, theirs in zip(inputs, exact, strict=True):
        close(ours.grad, theirs.grad, 1e-5)


@pytest.mark.parametrize("form", ["plain", "sharded", "linear", "flat", "packed"])
def test_scores_over_kept_sets(mask, form):
    inputs = [each.requires_grad_() for each in head()]
    exact = [leaf(each) for each in inputs]
    kept = torch.randint(-9, VOCAB, (4, 7, 12)).clamp(min=-1)
    tokens = kept.amax(2)
    is_kept = (kept[..., None] == torch.arange(VOCAB)).any(2)
    scores = (logits_of(*exact) / 0.9).masked_fill(~is_kept, -1e9).log_softmax(2)
    wanted = [scores.gather(2, tokens[..., None])[..., 0], -(scores.exp() * scores).sum(2)]
    wanted = [each * mask for each in wanted]
    options = {"mask": mask, "temperature": 0.9, "kept": kept}
    of_head = {"bias": inputs[2], "logit_scale": 0.5, "soft_cap": 3}
    if form == "plain":
        results = ls.token_logprobs_and_entropy(logits_of(*inputs), tokens, **options)
    elif form == "sharded":
        shard = ls.VocabShard(ls.LOCAL, 0, VOCAB)
        results = ls.sharded_logprobs(logits_of(*inputs), tokens, shard=shard, **options)
    elif form == "linear":
        results = ls.linear_logprobs(*inputs[:2], tokens, **options, **of_head)
    else:
        live = mask != 0
        offsets = ls.row_offsets(mask) if form == "packed" else None
        options |= {"mask": None, "kept": kept[live], "cu_seqlens": offsets}
        results = ls.linear_logprobs(inputs[0][live], inputs[1], tokens[live], **options, **of_head)
        wanted = [each[live] for each in wanted]
    compare(results, inputs, wanted, exact)


@pytest.mark.parametrize("multiplies", [False, True])
@pytest.mark.parametrize("form", ["padded", "flat", "packed"])
def test_logprobs_at_given_tokens(mask, form, multiplies):
    inputs = [each.requires_grad_() for each in head()]
    exact = [leaf(each) for each in inputs]
    tokens = torch.randint(-9, VOCAB, (4, 7, 12))
    wanted = (logits_of(*exact) / 0.9).log_softmax(2).gather(2, tokens.clamp(min=0))
    wanted = wanted * (tokens >= 0) * mask[..., None]
    hidden, options = inputs[0], {"mask": mask, "temperature": 0.9}
    if form != "padded":
        hidden, tokens, wanted = (each[mask != 0] for each in (hidden, tokens, wanted))
        options |= {"mask": None, "cu_seqlens": ls.row_offsets(mask) if form == "packed" else None}
    if multiplies:
        options |= {"bias": inputs[2], "logit_scale": 0.5, "soft_cap": 3}
        result = ls.linear_logprobs_at(hidden, inputs[1], tokens, **options)
    else:
        result = ls.logprobs_at(logits_of(hidden, *inputs[1:]), tokens, **options)
    compare([result], inputs, [wanted], exact)


def test_a_sharded_head_with_a_bias_scores_lists(two_ranks, backward_after_fork):
    hidden, weight, bias = head()
    lists = torch.randint(VOCAB, (4, 7, 5))

    def run(own, shard):
        inputs = [each.clone().requires_grad_() for each in (hidden, weight[own], bias[own])]
        options = {"bias": inputs[2], "shard": shard}
        given = ls.linear_logprobs_at(*inputs[:2], lists, **options)
        kept = ls.linear_logprobs(*inputs[:2], lists[..., 0], kept=lists, **options)[0]
        return given, kept, *torch.autograd.grad(given.sin().sum() + kept.sin().sum(), inputs)

    def body(comm):
        own = slice(25) if comm.rank == 0 else slice(25, VOCAB)
        *shared, of_weight, of_bias = run(slice(VOCAB), None)
        found = run(own, ls.VocabShard(comm, own.start or 0, VOCAB))
        torch.testing.assert_close(found, (*shared, of_weight[own], of_bias[own]))

    two_ranks(body)


def test_autocast_casts_the_bias_and_a_bias_alone_can_train():
    hidden, weight, bias = head()
    tokens, exact = torch.randint(VOCAB, (4, 7)), leaf(bias)
    with torch.autocast("cpu"):
        logprobs, _ = ls.linear_logprobs(hidden, weight, tokens, bias=bias.requires_grad_())
    wanted = (hidden @ weight.T + exact).log_softmax(2).gather(2, tokens[..., None])[..., 0]
    (logprobs.sum() + wanted.sum()).backward()
    close(logprobs, wanted, 5e-2)
    close(bias.grad, exact.grad, 5e-2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_unchanged_policy_has_a_ratio_of_one(device, dtype):
    logits, ids = (3 * torch.randn(16, 3000)).to(dtype), torch.arange(16)
    options = {"row_ids": ids, "temperature": 0.8, "top_k": 50, "top_p": 0.95}
    drawn = ls.sample_tokens_and_kept(logits, 64, **options)
    assert torch.equal(drawn.tokens, ls.sample_tokens(logits, **options).tokens)
    assert torch.equal(drawn.kept_counts, (drawn.kept >= 0).sum(1).int())
    scored = ls.token_logprobs(logits, drawn.tokens, temperature=0.8, kept=drawn.kept)
    close(scored, drawn.filtered_logprobs, 1e-6)
    assert (scored - drawn.logprobs).min() > 0.01


def test_a_set_that_does_not_fit_cannot_be_scored_unseen():
    logits, ids = torch.tensor([[9.0, 0, 0], [1, 1, 1]]), torch.arange(2)
    with pytest.raises(ls.ArgumentError, match="kept is 2 wide, but batch row 1 keeps 3"):
        ls.sample_tokens_and_kept(logits, 2, row_ids=ids, top_p=0.9)
    with pytest.raises(ls.ArgumentError, match="room is -1"):
        ls.sample_tokens_and_kept(logits, -1, row_ids=ids)
    drawn = ls.sample_tokens_and_kept(logits, 2, row_ids=ids, top_p=0.9, refuse_overflow=False)
    with pytest.raises(ls.ArgumentError, match=r"kept is without its token . at batch row 1"):
        ls.token_logprobs(logits, drawn.tokens, kept=drawn.kept)
    fits = drawn.kept_counts <= 2
    assert ls.token_logprobs(logits, drawn.tokens, kept=drawn.kept, mask=fits).tolist() == [0, 0]


@pytest.mark.parametrize("off", [None, 0, -1])
def test_the_repetition_penalty_is_that_of_transformers(off):
    transformers = pytest.importorskip("transformers")
    logits, seen, ids = torch.randn(8, 12), torch.randint(12, (8, 9)), torch.arange(8)
    theirs = transformers.RepetitionPenaltyLogitsProcessor(1.7)(seen, logits.clone())
    drawn = ls.sample_tokens(
        logits,
        row_ids=ids,
        top_k=off,
        prompt_tokens=seen[:, :4].flatten(),
        prompt_cu_seqlens=4 * torch.arange(9),
        output_tokens=seen[:, 4:],
        repetition_penalty=1.7,
    )
    close(drawn.filtered_logprobs, theirs.log_softmax(1)[ids, drawn.tokens])
    close(drawn.logprobs, logits.log_softmax(1)[ids, drawn.tokens])


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32])
def test_unsigned_tokens(dtype):
    table, tokens = torch.randn(65536, 2, requires_grad=True), torch.tensor([[65535, 40000, 1]])

    def run(ids):
        looked_up = ls.embed(table, ids)
        logprobs, _ = ls.linear_logprobs(looked_up, table, ids)
        return logprobs, torch.autograd.grad(logprobs.sum(), table)

    torch.testing.assert_close(run(tokens.to(dtype)), run(tokens), rtol=0, atol=0)
