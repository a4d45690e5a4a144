"""A rank of an unchanged script that throws, leaves, dies or stalls."""

import os
import signal
import time

import pytest
import torch
import torch.distributed as dist

import lockstep_torch as ls
from checked_ranks import hang, line_of, run_ranks
from lockstep_torch import check

either_rank = pytest.mark.parametrize("lost", [0, 1])  # Rank 0 runs the server.


def lose(lost, how):
    def body(rank):
        dist.all_reduce(torch.ones(1))  # last
        if rank == lost:
            how()
        else:
            dist.all_reduce(torch.ones(2))  # next

    return body


def survivor(ranks, lost):
    status, output = ranks[1 - lost]
    assert status == 1 and output.count("lockstep::check:") == 1, output
    assert f"lockstep::check: rank {lost} failed" in output
    return output


@either_rank
def test_an_exception_reaches_the_others(tmp_path, lost):
    def throw():
        raise ValueError("in a worker\nits traceback\nno rollouts\x1b[31m")  # raise

    ranks = run_ranks(lose(lost, throw), tmp_path)
    reason = (
        rf"ValueError: in a worker ... no rollouts\x1b[31m (raised at {line_of(throw, 'raise')})"
    )
    assert reason in survivor(ranks, lost)
    assert "lockstep::" not in ranks[lost].output


@either_rank
def test_so_does_one_that_destroys_the_group_on_its_way_out(tmp_path, lost):
    def throw():
        try:
            raise KeyError("reward")
        finally:
            dist.destroy_process_group()

    assert "KeyError: 'reward'" in survivor(run_ranks(lose(lost, throw), tmp_path), lost)


@either_rank
def test_a_rank_that_is_killed_is_named_with_its_last_line(tmp_path, lost):
    body = lose(lost, lambda: os.kill(os.getpid(), signal.SIGKILL))
    output = survivor(run_ranks(body, tmp_path), lost)
    assert f"all_reduce(f32 [1], sum) at {line_of(body, 'last')}" in output


@either_rank
def test_a_rank_that_finishes_early_is_named(tmp_path, lost):
    def finish():
        dist.destroy_process_group()  # destroy

    body = lose(lost, finish)
    output = survivor(run_ranks(body, tmp_path), lost)
    assert f"it called destroy_process_group at {line_of(finish, 'destroy')}" in output
    assert "look for a skipped step" in output


@either_rank
@pytest.mark.parametrize("stall", [hang, lambda: os.kill(os.getpid(), signal.SIGSTOP)])
def test_a_stall_gets_a_warning_and_then_the_deadline(tmp_path, lost, stall):
    body = lose(lost, stall)
    ranks = run_ranks(body, tmp_path, left_running=[lost], LOCKSTEP_TIMEOUT="2")
    status, output = ranks[1 - lost]
    assert status == 1
    for message in output.split("lockstep::check: ")[1:]:
        assert f"rank {lost} last entered collective #1" in message
        assert line_of(body, "last") in message
    warning, failure = output.split("lockstep::check: ")[1:]
    assert " 1 s" in warning and "only a warning" in warning
    assert " 2 s" in failure and "raise LOCKSTEP_TIMEOUT" in failure
    assert stall is not hang or "was last seen at checked_ranks.py:" in output


def test_a_timeout_that_is_no_number_is_refused(tmp_path):
    for status, output in run_ranks(print, tmp_path, LOCKSTEP_TIMEOUT="10s"):
        assert status == 1 and "LaunchError" in output and "10s" in output


def test_the_backends_own_timeout_is_explained(tmp_path):
    (status, output), _ = run_ranks(lose(1, hang), tmp_path, left_running=[1], timeout=3)
    assert status == 1
    assert "it was waiting for rank 1 in collective #2\n  rank 1 last entered" in output


def test_a_rank_that_waits_for_nobody_may_finish_its_work(tmp_path):
    def body(rank):
        dist.barrier()
        if rank == 1:
            raise OSError("full")
        time.sleep(1.5)
        with pytest.raises(ls.PeerFailure, match="OSError: full") as raised:
            dist.barrier()
        assert raised.value.rank == 1

    assert run_ranks(body, tmp_path)[0].status == 0


@pytest.mark.skipif("LOCKSTEP_LARGE_TESTS" not in os.environ, reason="it takes 35 s")
@pytest.mark.parametrize("saves", [True, False])
def test_only_a_rank_that_stays_inside_the_backend_is_ended(tmp_path, saves):
    def body(rank):
        dist.barrier()
        if rank == 1:
            time.sleep(0.5)
            check._exits.end(OSError("full"))
            hang()  # Its connections stay open, as NCCL's seem to.
        dist.all_reduce(torch.ones(1), async_op=saves)
        time.sleep(33)
        os._exit(0)

    assert run_ranks(body, tmp_path, left_running=[1])[0].status == (0 if saves else 1)


def test_an_exception_of_every_rank_is_not_repeated(tmp_path):
    def body(rank):
        dist.barrier()
        raise NameError("typo")

    for status, output in run_ranks(body, tmp_path):
        assert status == 1 and "lockstep::" not in output, output
