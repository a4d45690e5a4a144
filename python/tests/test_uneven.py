"""The helpers for ranks with different amounts of work."""

import math

import pytest
import torch

import lockstep_torch as ls


def test_ranks_agree_on_their_steps(two_ranks):
    def body(comm):
        rows = [5, 2][comm.rank]
        longest = [[(0, 2), (2, 4), (4, 5)], [(0, 2), (2, 2), (2, 2)]][comm.rank]
        assert ls.minibatches(comm, rows, size=2) == [slice(*each) for each in longest]
        assert ls.minibatches(comm, rows, size=2, rule="shortest") == [slice(0, 2)]
        assert ls.agree_on_steps(comm, rows) == 5
        assert ls.agree_on_steps(comm, rows, rule="shortest") == 2
        assert [ls.count_ranks(comm, rows > limit) for limit in (0, 3, 9)] == [2, 1, 0]

    two_ranks(body)


@pytest.mark.parametrize("unequal", [(2**63, 2**63 + 1), (0.5, 0.25), ("adam", "sgd")])
def test_unequal_values_are_shown(two_ranks, unequal):
    def body(comm):
        ls.require_equal(comm, "step", [3, 3.0][comm.rank])
        with pytest.raises(ls.CollectiveMismatch, match=f"(?s){unequal[0]}.*{unequal[1]}"):
            ls.require_equal(comm, "setting", unequal[comm.rank])

    two_ranks(body)


def test_rows_are_rebalanced_and_restored(two_ranks):
    everybody = torch.arange(8).view(4, 2)
    lengths = torch.tensor([9, 8, 2, 1])

    def body(comm):
        own = [slice(0, 3), slice(3, 4)][comm.rank]
        plans = (
            ls.balance_by_count(comm, len(lengths[own])),
            ls.balance_by_tokens(comm, lengths[own]),
        )
        for plan, origins in zip(plans, [([0, 1], [2, 3]), ([0, 3], [1, 2])], strict=True):
            assert (plan.origins, plan.rows) == (origins[comm.rank], 2)
            rows = ls.rebalance_rows(comm, everybody[own], plan=plan)
            assert torch.equal(rows, everybody[origins[comm.rank]])
            restored = ls.restore_rows(comm, rows.sum(1) * 1j, plan=plan)
            assert torch.equal(restored, everybody[own].sum(1) * 1j)

    two_ranks(body)


def test_padding_to_the_longest(two_ranks):
    def body(comm):
        ids = [torch.tensor([[1], [2]]), torch.tensor([[3, 4, 5]])][comm.rank]
        padded = ls.pad_to_common(comm, ids, pad_value=-1, side="left")
        assert padded.tolist() == [[[-1, -1, 1], [-1, -1, 2]], [[3, 4, 5]]][comm.rank]
        assert ls.pad_to_common(comm, ids[:, 0], dim=0).tolist() == [[1, 2], [3, 0]][comm.rank]

    two_ranks(body)


def test_metrics_are_reduced_by_name(two_ranks):
    def body(comm):
        first = {"loss": ls.Metric(1, weight=3), "kl": ls.Metric(math.nan, weight=0), "only": 4}
        second = {"kl": torch.tensor(0.5), "loss": ls.Metric(5.0, weight=torch.tensor(1))}
        both = {"longest": ls.Metric(comm.rank, "max")}
        assert ls.reduce_metrics(comm, [first, second][comm.rank] | both) == {
            "loss": (2, 4, 2),
            "kl": (0.5, 1, 2),
            "only": (4, 1, 1),
            "longest": (1, 2, 2),
        }

    two_ranks(body)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ls.reduce_metrics(ls.LOCAL, {"a": ls.Metric(1, "avg")}), r"\['a'\].op is 'avg'"),
        (lambda: ls.reduce_metrics(ls.LOCAL, {"a": torch.ones(2)}), "give one number"),
        (lambda: ls.require_equal(ls.LOCAL, "seed", 2**64), "give it as a string"),
        (lambda: ls.balance_by_tokens(ls.LOCAL, torch.ones(2)), "a whole number for each row"),
        (lambda: ls.pad_to_common(ls.LOCAL, torch.arange(2), pad_value=0.5), "int64 can hold"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ls.ArgumentError, match=message):
        call()
