"""A pytest plugin with the fixtures that the package's tests and the trainer's share."""

import multiprocessing
import os
import socket

import pytest
import torch

import lockstep_torch as ls
from reference import ragged_mask

torch.set_num_threads(1)  # OpenMP's threads do not survive the forks below.


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Runs a test on each device, which its new tensors then lie on."""
    if request.param == "cuda" and not (ls.built_with_cuda() and torch.cuda.is_available()):
        pytest.skip("needs a GPU, and a build with CUDA")
    with torch.device(request.param):
        yield request.param
    ls.synchronize()  # No fault may be left for the next test.


@pytest.fixture
def mask(device):
    return ragged_mask()


@pytest.fixture
def backward_after_fork():
    if torch.cuda.is_available():
        pytest.skip("autograd refuses a fork where it sees a GPU; set CUDA_VISIBLE_DEVICES=''")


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
