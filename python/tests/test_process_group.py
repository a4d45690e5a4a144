"""lockstep over a torch.distributed group, between forked processes on loopback."""

import multiprocessing
import os

import pytest
import torch
import torch.distributed as dist

import lockstep_torch as ls

RANKS = 3


@pytest.fixture
def over_gloo(tmp_path, monkeypatch):
    """Runs `body(comm)` on each rank, and returns their exit codes."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")

    def run(body):
        def rank_main(rank):
            dist.init_process_group("gloo", f"file://{tmp_path}/store", rank=rank, world_size=RANKS)
            with ls.connect_over(dist.new_group(backend="gloo"), timeout=60) as comm:
                body(comm)

        fork = multiprocessing.get_context("fork")
        children = [fork.Process(target=rank_main, args=(rank,)) for rank in range(RANKS)]
        for child in children:
            child.start()
        for child in children:
            child.join(90)
            child.kill()
        return [child.exitcode for child in children]

    return run


def test_results_equal_pytorchs_own(over_gloo):
    def body(comm):
        assert (comm.rank, comm.size) == (dist.get_rank(), RANKS)
        for count in (0, 5, 700_001):
            ours = torch.arange(count) * (comm.rank + 1)
            theirs = ours.clone()
            ls.all_reduce(comm, ours)
            dist.all_reduce(theirs)
            assert torch.equal(ours, theirs)
        everybody = torch.tensor([[1.0, 5.0], [2.0, 9.0], [4.0, 3.0]])
        mine = everybody[[slice(0, 2), slice(2, 3), slice(0, 0)][comm.rank]]
        expected = (mine - everybody.mean()) / everybody.std()
        torch.testing.assert_close(ls.whiten(comm, mine, mask=torch.ones_like(mine)), expected)

    assert over_gloo(body) == [0, 0, 0]


def test_a_mismatch_that_gloo_would_abort_on_is_named(over_gloo):
    def body(comm):
        with pytest.raises(ls.CollectiveMismatch, match=r"rank 2: all_reduce\(f32 \[8\]"):
            ls.all_reduce(comm, torch.ones(8 if comm.rank == 2 else 4))
        dist.barrier()  # The program's own group is unharmed.

    assert over_gloo(body) == [0, 0, 0]


def test_a_reason_reaches_the_others(over_gloo):
    def body(comm):
        if comm.rank == 1:
            raise RuntimeError("out of prompts")
        with pytest.raises(ls.PeerFailure, match="out of prompts") as raised:
            ls.barrier(comm)
        assert raised.value.rank == 1

    assert over_gloo(body) == [0, 1, 0]


def test_a_death_is_an_error(over_gloo):
    def body(comm):
        dist.barrier()
        if comm.rank == 1:
            os._exit(7)
        with pytest.raises(ls.PeerFailure, match="the process group failed"):
            ls.barrier(comm)

    assert over_gloo(body) == [0, 7, 0]


def test_what_is_no_group_is_refused():
    with pytest.raises(ls.ArgumentError, match="group is of type NoneType"):
        ls.connect_over(None)
