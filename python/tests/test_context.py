"""Rows that are cut across two ranks, and multi-turn rollouts."""

import math

import pytest
import torch
import torch.distributed as dist

import lockstep_torch as ls
from gloo_ranks import cases_in, run_cases
from op_cases import cases
from reference import close

ALONG_ROWS = [
    *("policy_loss", "value_loss", "aggregate_loss", "kl_rewards", "gae", "discounted_returns"),
    *("whiten", "importance_weights", "normalize_weights", "drop_stale_rows", "spread_to_tokens"),
    *("logits_loss", "linear_loss"),
]
BY_ROWS = {
    "policy_loss": {"ratio": "sequence"},
    "value_loss": {"aggregation": "seq_mean_token_mean"},
    "aggregate_loss": {"aggregation": "seq_mean_token_mean"},
    "logits_loss": {"aggregation": "seq_mean_token_mean"},
    "linear_loss": {"ratio": "sequence", "weight": torch.arange(44.0).sin().view(11, 4)},
    "whiten": {"per_row": True},
    "importance_weights": {"level": "sequence_mean"},
    "normalize_weights": {"mean_of_rows": True},
}
COLUMNS = {"blocks": ([0, 1, 2], [3, 4, 5, 6, 7]), "zigzag": ([0, 1, 6, 7], [2, 3, 4, 5])}


def results_and_gradients(function, arguments):
    results = function(**arguments)
    results = list(results) if isinstance(results, tuple) else [results]
    if not results[0].requires_grad:
        return results
    inputs = [x for x in arguments.values() if torch.is_tensor(x) and x.requires_grad]
    return [*results, *torch.autograd.grad(results[0].sum(), inputs)]


def check_cut_rows(group, layout, packs):
    columns, context = COLUMNS[layout][group.rank()], ls.ContextShard(group, layout)

    def own(value):
        if not torch.is_tensor(value) or value.shape[:2] != (4, 8):
            return value
        piece = value.detach()[:, columns]
        return (piece.flatten(0, 1) if packs else piece).requires_grad_(value.requires_grad)

    more = {"context": context, "cu_seqlens": torch.arange(5) * len(columns) if packs else None}
    listed = cases(4, 8)
    listed["sum_tokens"] = (
        ls.sum_tokens,
        {
            "values": torch.randn(4, 8, requires_grad=True),
            "mask": torch.rand(4, 8) > 0.4,
            "mean": True,
        },
    )
    for name in [*ALONG_ROWS, "sum_tokens"]:
        function, whole = listed[name]
        whole |= BY_ROWS.get(name, {})
        cut = {key: own(value) for key, value in whole.items()} | more
        if "comm" in cut:
            cut["comm"] = group
        if name == "policy_loss":
            cut["normalizer"] = ls.count_tokens(group, cut["mask"], **more)
        found = results_and_gradients(function, cut)
        for actual, expected in zip(found, results_and_gradients(function, whole), strict=True):
            if actual.dim() == 0:
                dist.all_reduce(actual.detach(), group=group)
            torch.testing.assert_close(actual, own(expected), msg=name)


def case_blocks(group):
    check_cut_rows(group, "blocks", packs=False)


def case_zigzag_in_packed_rows(group):
    check_cut_rows(group, "zigzag", packs=True)


def case_a_compiled_rank_meets_an_eager_one(group):
    log_ratios = torch.tensor([[0.25, -0.125, -0.25, 0.375], [0, 0.125, -0.0625, -0.25]])
    columns = [[0, 3], [1, 2]][group.rank()]
    mask = torch.tensor([[1, 1, 1, 1], [0, 1, 1, 1]])[:, columns]
    logprobs = log_ratios[:, columns].requires_grad_()
    context, stats = ls.ContextShard(group, "zigzag"), ls.PolicyStats()

    def gspo(logprobs):
        return ls.policy_loss(
            logprobs,
            old_logprobs=torch.zeros(2, 2),
            advantages=torch.tensor([1.0, -1.0]),
            mask=mask,
            normalizer=ls.count_tokens(group, mask, context=context),
            ratio="sequence",
            aggregation="seq_mean_token_mean",
            stats=stats,
            context=context,
        )

    compiled = torch.compile(gspo, backend="aot_eager", fullgraph=True)
    (compiled if group.rank() == 0 else gspo)(logprobs).backward()
    summary = ls.reduce_stats(group, stats)
    assert (summary.rows, summary.loss) == (2, pytest.approx(-0.062540698, abs=1e-6))
    if group.rank() == 0:
        close(logprobs.grad, torch.tensor([[-0.133061807, -0.133061807], [0, 0.156568844]]))


def case_dpo_on_the_sums_of_cut_rows(group):
    def gradient(logprobs, context):
        sums = ls.sum_tokens(logprobs.requires_grad_(), mask=None, context=context)
        loss = ls.dpo_loss(sums[:2], sums[2:], ref_chosen=None, ref_rejected=None, normalizer=2)
        return torch.autograd.grad(loss, logprobs)[0]

    whole, columns = torch.randn(4, 8), COLUMNS["zigzag"][group.rank()]
    cut = gradient(whole[:, columns], ls.ContextShard(group, "zigzag"))
    close(cut, gradient(whole, None)[:, columns])


def case_a_column_of_advantages_meets_a_piece_of_one_column(group):
    def gradient(logprobs, context):
        loss = ls.policy_loss(
            logprobs.requires_grad_(),
            old_logprobs=torch.zeros_like(logprobs),
            advantages=torch.tensor([[1.0], [-2.0]]),
            mask=None,
            normalizer=1,
            ratio="sequence",
            context=context,
        )
        return torch.autograd.grad(loss, logprobs)[0]

    whole, columns = torch.tensor([[0.1, 0, 0.2], [0, 0.3, -0.6]]), [[0], [1, 2]][group.rank()]
    expected = torch.tensor([[-math.exp(0.1)], [2 * math.exp(-0.1)]]).expand(2, len(columns))
    close(gradient(whole[:, columns], ls.ContextShard(group, "blocks")), expected)


def case_a_rows_mean_returns_to_its_tokens(group):
    whole, columns = torch.randn(4, 8, requires_grad=True), COLUMNS["blocks"][group.rank()]
    weights, own = torch.randn(4, 8), whole.detach()[:, columns].requires_grad_()
    options = {"mask": torch.ones_like(own), "context": ls.ContextShard(group, "blocks")}
    ratios = ls.spread_to_tokens(ls.sum_tokens(own, mean=True, **options).exp(), **options)
    (ratios * weights[:, columns]).sum().backward()
    (whole.mean(1, keepdim=True).exp() * weights).sum().backward()
    close(own.grad, whole.grad[:, columns])


def case_a_loss_needs_the_context_of_its_count(group):
    ones = torch.ones(2, 2)
    count = ls.count_tokens(group, ones, context=ls.ContextShard(group, "blocks"))
    with pytest.raises(ls.ArgumentError, match="context is missing"):
        ls.aggregate_loss(ones, mask=ones, normalizer=count)


def case_a_refusal_reaches_the_group(group):
    values = torch.ones(2, 2, dtype=[torch.float32, torch.int64][group.rank()])
    with pytest.raises([ls.PeerFailure, ls.ArgumentError][group.rank()], match="values"):
        ls.sum_tokens(values, mask=None, context=ls.ContextShard(group, "blocks"))


CASES = cases_in(globals())


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    start_method = "spawn" if torch.cuda.is_available() else "fork"
    return run_cases(CASES, 2, tmp_path_factory.mktemp("context"), start_method)


@pytest.mark.parametrize("name", [case.__name__ for case in CASES])
def test_on_two_ranks(outcomes, name):
    assert outcomes[name] == ""


def test_the_scope_of_a_contexts_group_is_compared(two_ranks):
    def body(comm):
        context = ls.ContextShard(comm, "blocks")
        with comm.scope("step", comm.rank), pytest.raises(ls.CollectiveMismatch, match="step 1"):
            ls.sum_tokens(torch.ones(1, 2), mask=None, context=context)

    two_ranks(body)


def test_a_layout_is_one_of_two():
    with pytest.raises(ls.ArgumentError, match=r"context\.layout is 'ring'; give one of blocks, z"):
        ls.sum_tokens(torch.ones(1, 2), mask=None, context=ls.ContextShard(ls.LOCAL, "ring"))


def test_only_the_last_turn_ends_a_row(device):
    tokens = torch.tensor([[5, 6, 2, 8, 8, 7, 2, 0], [5, 2, 8, 8, 7, 7, 7, 7], [5, 2] + [8] * 6])
    generated = (tokens != 8) & (tokens != 0)
    found = ls.response_mask(tokens, 2, generated=generated, attention_mask=tokens)
    assert found.mask.equal(generated)
    assert (found.lengths.tolist(), found.ended.tolist()) == ([7, 8, 8], [True, False, False])


def test_a_mask_numbers_its_documents(device):
    mask = torch.tensor([[1, 1, 1, 2, 3, 3, 0]])
    assert ls.position_ids(mask, documents=True).tolist() == [[0, 1, 2, 0, 0, 1, 0]]
    assert ls.document_offsets(mask).tolist() == [0, 3, 4, 6]
    assert ls.document_offsets(mask, max_documents=4).tolist() == [0, 3, 4, 6, 6]


def test_a_rollout_in_several_rows_counts_once(device):
    rollouts, scores = torch.tensor([0, 0, 0, 1, 2]), torch.tensor([1.0, 1, 1, 0, 0])
    found = ls.group_advantages(ls.LOCAL, scores, groups=rollouts * 0, rollouts=rollouts, eps=0)
    close(found.advantages, torch.tensor([1.154700538] * 3 + [-0.577350269] * 2))

    losses = torch.randn(5, 2, requires_grad=True)
    mask = torch.ones(5, 2)
    counted = ls.count_rollouts(ls.LOCAL, mask, rollouts=rollouts)
    options = {"mask": mask, "normalizer": counted.normalizer, "aggregation": "seq_mean_token_mean"}
    loss = ls.aggregate_loss(losses, rollout_tokens=counted.rollout_tokens, **options)
    expected = (losses[:3].mean() + losses[3].mean() + losses[4].mean()) / 3
    close(loss, expected)
    close(*(torch.autograd.grad(each, losses)[0] for each in (loss, expected)))
    with pytest.raises(ls.ArgumentError, match="rollout_tokens is missing"):
        ls.aggregate_loss(losses, **options)
    with pytest.raises(ls.ArgumentError, match=r"Rollouts; give its \.normalizer"):
        ls.aggregate_loss(losses, mask=mask, normalizer=counted)


def test_a_nan_from_the_rollout_engine_can_have_a_ratio_of_one(device):
    stats, rollout = ls.ImportanceStats(), torch.tensor([[-1, math.nan]])
    found = ls.importance_weights(
        torch.zeros(1, 2), rollout_logprobs=rollout, mask=None, stats=stats, skip_nan=True
    )
    close(found.weights, torch.tensor([[math.e, 1]]))
    assert ls.reduce_stats(ls.LOCAL, stats).non_finite == 1
