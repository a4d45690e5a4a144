import multiprocessing
import os
import socket

import pytest
import torch

import lockstep_torch as ls

torch.set_num_threads(1)  # OpenMP's threads do not survive the forks below.


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def job(monkeypatch):
    """Sets the variables of a job of two ranks, in which this process is rank 0."""
    with socket.socket() as reserved:  # Holding the port keeps other jobs from taking its number.
        reserved.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MASTER_PORT", str(reserved.getsockname()[1]))
        monkeypatch.setenv("WORLD_SIZE", "2")
        monkeypatch.setenv("RANK", "0")
        yield


@pytest.fixture
def two_ranks(job):
    """Runs `body(comm)` here as rank 0, and in a forked process as rank 1.

    An exception on either rank fails the test. With `peer`, rank 1 runs that instead, and must end
    with `peer_exit`.
    """

    def run(body, peer=None, peer_exit=0, timeout=20, **options):
        def second_rank():
            os.environ["RANK"] = "1"
            with ls.connect(timeout=20) as comm:
                (peer or body)(comm)

        child = multiprocessing.get_context("fork").Process(target=second_rank)
        child.start()
        try:
            with ls.connect(timeout=timeout, **options) as comm:
                body(comm)
        finally:
            child.join(30)
            child.kill()
        assert child.exitcode == peer_exit

    return run
