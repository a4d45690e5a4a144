"""What one rank learns when another goes wrong."""

import inspect
import os
import signal
import subprocess
import sys
import threading
import time
import warnings

import pytest
import torch

import lockstep_torch as ls


def next_line():
    return inspect.currentframe().f_back.f_lineno + 1


def wait_for_failure(comm):
    """Stays outside every collective, like a rank that is stuck in its own code."""
    deadline = time.monotonic() + 15
    while not comm.has_failed:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_uneven_minibatches_raise_at_once_and_name_both_lines(two_ranks):
    def body(comm):
        ls.barrier(comm)
        began = time.monotonic()
        with pytest.raises(ls.CollectiveMismatch) as raised, comm.scope("step", 3):
            for _ in range(2 - comm.rank):
                line = next_line()
                ls.whiten(comm, torch.ones(1, 2), mask=None)
            ls.all_gather(comm, torch.zeros(1))
        assert time.monotonic() - began < 1
        assert raised.value.sequence == 3
        assert raised.value.calls == [
            f"whiten at test_failures.py:{line}, in step 3",
            f"all_gather(f32 [1]) at test_failures.py:{line + 1}, in step 3",
        ]
        assert comm.flight_record()[-1] == f"#3 {raised.value.calls[comm.rank]}"
        with pytest.raises(ls.CollectiveMismatch):
            ls.barrier(comm)

    two_ranks(body)


def test_two_lines_meet_only_under_one_label(two_ranks):
    def reduce(comm, values, **options):
        if comm.rank == 0:
            return ls.all_reduce(comm, values, **options)
        return ls.all_reduce(comm, values, **options)

    def body(comm):
        values = torch.ones(1)
        reduce(comm, values, label="loss")
        with pytest.raises(ls.CollectiveMismatch, match="place or label"):
            reduce(comm, values)
        assert values == 2

    two_ranks(body)


def expect_peer_failure(pattern):
    def body(comm):
        with pytest.raises(ls.PeerFailure, match=pattern) as raised:
            ls.all_reduce(comm, torch.ones(1))
        assert raised.value.rank == 1
        assert raised.value.reason in str(raised.value)

    return body


@pytest.mark.parametrize(
    ("peer", "status", "reason"),
    [
        (lambda comm: {}["reward"], 1, r"KeyError: 'reward' \(raised at .*test_failures.py:\d+"),
        (lambda comm: comm.abort("the disk is full"), 0, "the disk is full"),
        (lambda comm: comm.abort("é" * 9000 + "\udcff"), 0, "ééé"),
        (lambda comm: comm.abort("-" + "é" * 9000), 0, "ééé"),
        (lambda comm: None, 0, "it finished"),
        (lambda comm: sys.exit(0), 0, "it finished"),
        (lambda comm: os.kill(os.getpid(), signal.SIGKILL), -signal.SIGKILL, "its process ended"),
    ],
    ids=["raises", "aborts", "cut reason", "cut reason, shifted", "returns", "exits", "is killed"],
)
def test_the_reason_reaches_the_other_rank(two_ranks, peer, status, reason):
    two_ranks(expect_peer_failure(reason), peer, peer_exit=status)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"tensor": [1.0]}, "tensor is of type list"),
        ({"tensor": torch.ones(1, device="meta")}, "tensor is on device meta"),
        ({"tensor": torch.ones(1), "op": "avg"}, "op is 'avg'"),
        ({"tensor": torch.ones(1).expand(2)}, "may share memory"),
    ],
)
def test_a_refused_argument_reaches_the_other_rank_even_if_caught(two_ranks, arguments, reason):
    def peer(comm):
        with pytest.raises(ls.ArgumentError, match=reason):
            ls.all_reduce(comm, **arguments)

    two_ranks(expect_peer_failure(reason), peer)


def test_an_uncaught_exception_reaches_the_other_rank_without_a_with_block(job):
    program = "import lockstep_torch as ls; comm = ls.connect(timeout=60); 1 / 0"
    with (
        subprocess.Popen([sys.executable, "-c", program], env=os.environ | {"RANK": "1"}),
        ls.connect(timeout=60) as comm,
    ):
        expect_peer_failure("ZeroDivisionError")(comm)


def test_a_late_rank_gives_a_warning_and_then_a_timeout(two_ranks):
    def body(comm):
        with (
            pytest.warns(ls.WaitWarning, match="waits for rank 1"),
            pytest.raises(ls.PeerTimeout) as raised,
        ):
            ls.barrier(comm)
        assert (raised.value.missing, raised.value.seconds) == ([1], 2)

    two_ranks(body, wait_for_failure, timeout=2, warn_after=0.1)


def test_a_warning_that_is_an_error_ends_the_wait(two_ranks):
    def body(comm):
        with warnings.catch_warnings(), pytest.raises(ls.WaitWarning):
            warnings.simplefilter("error")
            ls.barrier(comm)

    two_ranks(body, wait_for_failure, warn_after=1)


def press_ctrl_c_soon():
    """From a Python thread, which can run during a wait only if that has released the GIL."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()


def test_ctrl_c_ends_a_collective(two_ranks):
    def body(comm):
        press_ctrl_c_soon()
        with pytest.raises(KeyboardInterrupt):
            ls.barrier(comm)
        for _ in range(2):
            with pytest.raises(ls.LockstepError, match="interrupted by KeyboardInterrupt"):
                ls.barrier(comm)

    def peer(comm):
        wait_for_failure(comm)
        with pytest.raises(ls.PeerFailure, match="KeyboardInterrupt"):
            ls.barrier(comm)

    two_ranks(body, peer)


def test_ctrl_c_ends_connect(job):
    press_ctrl_c_soon()
    began = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        ls.connect(timeout=20)
    assert time.monotonic() - began < 5


def test_a_second_thread_is_refused_and_harms_nothing(two_ranks, tmp_path):
    refused = tmp_path / "refused"

    def body(comm):
        def intrude():
            while not comm.flight_record():
                time.sleep(0.01)
            try:
                ls.barrier(comm)
            except ls.ArgumentError as error:
                refused.write_text(str(error))

        intruder = threading.Timer(0.5, intrude)
        intruder.start()
        ls.barrier(comm)
        intruder.join()
        assert "comm is in use by another call" in refused.read_text()

    def peer(comm):
        deadline = time.monotonic() + 15
        while not refused.exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        ls.barrier(comm)

    two_ranks(body, peer)


def test_another_thread_may_abort_a_wait(two_ranks):
    def body(comm):
        threading.Timer(0.2, comm.abort, ["the watchdog barked"]).start()
        with pytest.raises(ls.PeerFailure, match="the watchdog barked"):
            ls.barrier(comm)

    two_ranks(body, wait_for_failure)


def test_a_closed_communicator_is_refused():
    with ls.connect() as comm:
        assert (comm.rank, comm.size) == (0, 1)
    with pytest.raises(ls.ArgumentError, match="comm is closed"):
        ls.barrier(comm)


def test_a_contradictory_environment(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ls.LaunchError, match="RANK is not set") as raised:
        ls.connect()
    assert raised.value.setting == "RANK"
