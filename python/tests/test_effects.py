"""Statistics and collectives, which a compiler or a checkpoint must neither drop nor repeat."""

import contextlib

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import lockstep_torch as ls
from op_cases import cases
from reference import close, leaf
from test_ops import BACKENDS, Recorder, fresh_compiler, same  # noqa: F401

KINDS = {
    "policy_loss": ls.PolicyStats,
    "value_loss": ls.ValueStats,
    "aggregate_loss": ls.LossStats,
    "dpo_loss": ls.PreferenceStats,
    "pairwise_loss": ls.PreferenceStats,
    "kl_rewards": ls.RewardStats,
    "importance_weights": ls.ImportanceStats,
}


def summary(stats):
    return repr(ls.reduce_stats(ls.LOCAL, stats))


@pytest.mark.parametrize("name", KINDS)
def test_an_op_adds_the_same_bits_as_an_eager_call(device, name):
    batches = [cases(*shape)[name] for shape in [(3, 5), (6, 7)]]
    last = batches[1][1]
    next(x for x in last.values() if torch.is_tensor(x)).data[1] = torch.nan
    summaries = []
    for context in contextlib.nullcontext(), Recorder():
        stats = KINDS[name]()
        with context:
            for function, arguments in batches:
                function(**arguments, stats=stats)
        summaries.append(summary(stats))
    assert summaries[0] == summaries[1]
    assert "TokenOrigin(call=1," in summaries[1]


def loss_of(values, count, stats):
    return ls.aggregate_loss(values.sin(), mask=None, normalizer=count, stats=stats)


@pytest.mark.parametrize("backend", BACKENDS)
def test_one_graph_adds_to_any_statistics_even_if_its_loss_is_unused(backend):
    def twice(values, count, stats):
        loss_of(values, count, stats)
        loss_of(values, count, stats)

    compiled = torch.compile(twice, backend=backend, fullgraph=True)
    for again in range(2):
        values, stats = torch.zeros(2, 3).fill_(1 + again), ls.LossStats()
        count = ls.count_tokens(ls.LOCAL, [values] * (1 + again))
        with torch._dynamo.config.patch(error_on_recompile=bool(again)):
            compiled(values, count, stats)
        found = ls.reduce_stats(ls.LOCAL, stats)
        assert found.tokens == 12
        assert found.loss == pytest.approx(2 * values.sin().mean().item() / (1 + again))


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("compiled", ["nothing", "inside", "outside"])
def test_a_checkpoint_counts_once(compiled, reentrant):
    def compile_if(place, function):
        is_wanted = compiled == place
        return (
            torch.compile(function, backend="aot_eager", fullgraph=True) if is_wanted else function
        )

    inner = compile_if("inside", loss_of)

    def checkpointed(values, count, stats):
        return checkpoint(
            lambda x: inner(x, count, stats).square(), values, use_reentrant=reentrant
        )

    values, stats = torch.randn(2, 3, requires_grad=True), ls.LossStats()
    outer, exact = compile_if("outside", checkpointed), leaf(values)
    count = ls.count_tokens(ls.LOCAL, torch.ones(2, 3))
    inner(values, count, ls.LossStats())  # Torch 2.4 cannot compile within a checkpoint.
    (outer(values, count, stats) + outer(values, count, stats)).backward()
    (2 * exact.sin().mean().square()).backward()
    found = ls.reduce_stats(ls.LOCAL, stats)
    assert (found.tokens, found.loss) == (12, pytest.approx(2 * exact.sin().mean().item()))
    close(values.grad, exact.grad)


def test_a_recorded_graph_adds_each_time_and_refuses_statistics_that_are_gone():
    values, stats = torch.ones(2, 3), ls.LossStats()
    graph = make_fx(lambda x: loss_of(x, 1, stats))(values)
    stats.reset()
    graph(values), graph(values)
    assert ls.reduce_stats(ls.LOCAL, stats).tokens == 12
    stats = None
    with pytest.raises(ls.ArgumentError, match="stats is gone; keep the object"):
        graph(values)


def test_a_call_that_returns_numbers_breaks_the_graph_or_is_refused():
    def mean(values):
        return (values * 2).sum() / ls.count_rows(ls.LOCAL, len(values))

    compiled = torch.compile(mean, backend="eager")
    for values in torch.randn(2), torch.randn(3):
        close(compiled(values), 2 * values.mean())
    with pytest.raises(ls.ArgumentError, match=r"masked_moments: .* outside the traced function"):
        make_fx(lambda x: x - ls.masked_moments(ls.LOCAL, x).mean)(values)


@pytest.mark.usefixtures("backward_after_fork")
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_compiled_rank_meets_an_eager_one_in_every_collective(two_ranks, backend):
    hidden, weight, tokens = torch.randn(2, 3, 4), torch.randn(10, 4), torch.randint(10, (2, 3))
    scores, exact = torch.randn(2, 2, 3), (leaf(hidden), leaf(weight))
    logprobs = (exact[0] @ exact[1].T).log_softmax(2).gather(2, tokens[..., None])
    (logprobs.sum() / 12).backward()

    def step(comm, shard, scores, hidden, weight):
        ls.normalize_weights(comm, scores.exp(), mask=None)  # Unused, but the peer waits for it.
        whitened = [ls.whiten(comm, scores, mask=None) for _ in range(2)]
        ls.barrier(comm)
        count = ls.count_tokens(comm, scores)
        logprobs, _ = ls.linear_logprobs(hidden, weight, tokens, shard=shard)
        return whitened[0], ls.aggregate_loss(logprobs, mask=None, normalizer=count)

    def body(comm):
        run = step if comm.rank else torch.compile(step, backend=backend, fullgraph=True)
        ours = hidden.clone().requires_grad_(), weight.chunk(2)[comm.rank].clone().requires_grad_()
        shard = ls.VocabShard(comm, 5 * comm.rank, 10)
        results = [run(comm, shard, scores[comm.rank], *ours) for _ in range(2)]
        close(results[1][0], (scores[comm.rank] - scores.mean()) / scores.std())
        (results[0][1] + results[1][1]).backward()
        close(ours[0].grad, 2 * exact[0].grad)
        close(ours[1].grad, 2 * exact[1].grad.chunk(2)[comm.rank])

    two_ranks(body, timeout=120)
