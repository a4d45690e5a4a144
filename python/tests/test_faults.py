"""Bad values, which the CPU raises at the call and a GPU at the next wait."""

import inspect

import pytest
import torch

import lockstep_torch as ls
from reference import close


def add_a_loss(values):
    stats = ls.LossStats()
    ls.aggregate_loss(values, mask=None, normalizer=1, stats=stats)
    return stats


@pytest.mark.parametrize("wait", ["synchronize", "reduce_stats"])
def test_the_first_fault_is_raised_once_with_the_line_that_met_it(device, wait):
    table, stats = torch.randn(4, 3), add_a_loss(torch.ones(2, 3))
    with pytest.raises(ls.IndexOutOfRange) as raised:
        line = inspect.currentframe().f_lineno + 1
        ls.embed(table, torch.tensor([[0, 1], [7, 9]]), name="critic.wpe")
        ls.embed(table, torch.tensor([[5]]))
        ls.synchronize() if wait == "synchronize" else ls.reduce_stats(ls.LOCAL, stats)
    error = raised.value
    assert (error.operation, error.file, error.line) == ("embed", "test_faults.py", line)
    assert (error.table, error.row, error.column, error.value) == ("critic.wpe", 1, 0, 7)
    assert torch.equal(ls.embed(table, torch.tensor([[3]]))[0, 0], table[3])
    assert ls.reduce_stats(ls.LOCAL, stats).loss == 6


def test_bad_offsets_and_a_count_of_zero(device):
    values = torch.ones(2, 3)
    with pytest.raises(ls.ShapeError, match="cu_seqlens"):
        ls.position_ids(values[0], cu_seqlens=torch.tensor([0, 2, 9]))
        ls.synchronize()
    count = ls.count_tokens(ls.LOCAL, 0 * values)
    with pytest.raises(ls.ArgumentError, match="normalizer is 0"):
        ls.aggregate_loss(values, mask=None, normalizer=count)
        ls.synchronize()


def test_a_rank_on_any_device_works_with_one_on_the_cpu_and_tells_it_of_a_fault(device, two_ranks):
    both = torch.randn(2, 1, 5, device="cpu")

    def body(comm):
        with torch.device("cpu" if comm.rank else device):  # CUDA does not survive a fork.
            ours = torch.tensor(both[comm.rank].tolist())
            whitened = ls.whiten(comm, ours, mask=None)
            close(whitened.cpu(), (both[comm.rank] - both.mean()) / both.std())
            assert ls.count_tokens(comm, torch.ones(1, 5)).tokens == 10
            stats = add_a_loss(ours)
            assert ls.reduce_stats(comm, stats).loss == pytest.approx(both.sum().item(), abs=1e-5)
            ls.barrier(comm)
            kind = ls.PeerFailure if comm.rank else ls.IndexOutOfRange
            with pytest.raises(kind, match="wpe"), comm:
                ls.embed(ours, torch.tensor([[0 if comm.rank else 1]]), name="wpe")
                ls.reduce_stats(comm, stats)

    two_ranks(body)
