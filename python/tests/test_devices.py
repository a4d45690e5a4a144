"""Which device and stream a call chooses. All but the last test use mocks of a GPU."""

import threading
from types import SimpleNamespace

import pytest
import torch

import lockstep_torch as ls
from lockstep_torch import _native, _streams
from lockstep_torch._call import Call
from lockstep_torch._packed import TensorCollective
from reference import close


def on(device):
    """A tensor that says it is on `device`."""

    class Elsewhere(torch.Tensor):
        @property
        def device(self):
            return torch.device(device)

    return torch.ones(2, 3).as_subclass(Elsewhere)


class Context:
    def __init__(self, *_):
        self.location = "cpu"

    def run_on(self, executor):
        self.executor, self.location = executor, executor.location


@pytest.fixture
def torch_cuda(monkeypatch):
    """Mocks torch.cuda. `handles` has the current stream of each device."""
    state = SimpleNamespace(handles={}, is_capturing=False)

    def current_stream(device):
        return SimpleNamespace(cuda_stream=state.handles.get(device.index, 0))

    monkeypatch.setattr(torch.cuda, "current_stream", current_stream)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: state.is_capturing)
    monkeypatch.setattr(_streams, "opened", {})
    return state


@pytest.fixture
def gpus(torch_cuda, monkeypatch):
    """Mocks the module's executors too."""

    def open_stream(call, device, stream, location):
        return SimpleNamespace(device=device, stream=stream, location=location)

    monkeypatch.setattr(_native, "built_with_cuda", lambda: True)
    monkeypatch.setattr(_native, "open_stream", open_stream)
    monkeypatch.setattr(_native, "Context", Context)
    return torch_cuda


def executor_for(device):
    with Call("test") as call:
        call.require_tensor("values", on(device))
        return call.context.executor


def test_each_device_and_current_stream_has_one_executor(gpus):
    first = [executor_for("cuda:0"), executor_for("cuda:1")]
    gpus.handles[1] = 0x10
    side = executor_for("cuda:1")
    assert [(x.device, x.stream) for x in (*first, side)] == [(0, 0), (1, 0), (1, 0x10)]
    assert executor_for("cuda:0") is first[0]
    gpus.handles.clear()
    assert executor_for("cuda:1") is first[1]


def test_threads_are_serialized_on_one_stream_but_not_on_two(gpus):
    same, other = (threading.Thread(target=executor_for, args=[f"cuda:{i}"]) for i in range(2))
    with Call("test") as call:
        call.require_tensor("values", on("cuda:0"))
        same.start()
        other.start()
        other.join(20)
        same.join(0.2)
        assert (same.is_alive(), other.is_alive()) == (True, False)
        with pytest.raises(ls.ArgumentError, match="in use by another call of this thread"):
            executor_for("cuda:0")
    same.join(20)
    assert not same.is_alive()


@pytest.mark.parametrize(
    ("first", "second"), [("cuda:0", "cuda:1"), ("cuda:1", "cpu"), ("cpu", "cuda:0")]
)
def test_mixed_devices_are_both_named(gpus, first, second):
    message = f"values is on device {second}, but rewards is on {first}; move them to one device"
    for _ in range(2):  # The first refusal must have released the stream.
        with pytest.raises(ls.ArgumentError, match=message), Call("gae") as call:
            call.require_tensor("rewards", on(first))
            call.require_tensor("values", on(second))


def test_a_collective_that_holds_no_stream_refuses_a_cpu_tensor_beside_a_gpus(gpus):
    call = TensorCollective("all_reduce_coalesced", ls.LOCAL, {})
    call.__enter__().require_tensor("first", on("cuda:0"))
    with pytest.raises(ls.ArgumentError, match="second is on device cpu, but first is on cuda:0"):
        call.require_tensor("second", torch.ones(2))


def test_statistics_of_the_cpu_are_refused_on_a_gpu(request):
    stats = ls.LossStats()
    ls.aggregate_loss(torch.ones(2, 3), mask=None, normalizer=1, stats=stats)
    request.getfixturevalue("gpus")
    message = r"stats is on cpu, but the tensors are on cuda:1 \(default stream\); give another"
    with pytest.raises(ls.ArgumentError, match=message), Call("aggregate_loss") as call:
        call.require_tensor("losses", on("cuda:1"))
        call.require_stats(stats, ls.LossStats)


def test_a_stream_is_not_opened_during_a_capture(gpus):
    known = executor_for("cuda:0")
    gpus.is_capturing = True
    assert executor_for("cuda:0") is known
    with pytest.raises(ls.ArgumentError, match="being captured; make one call on it first"):
        executor_for("cuda:1")


def test_a_build_without_cuda_gives_the_remedy(monkeypatch):
    monkeypatch.setattr(_native, "built_with_cuda", lambda: False)
    with pytest.raises(ls.ArgumentError, match=r"mask is on device cuda:0; .*_TORCH_CUDA=ON"):
        ls.position_ids(on("cuda:0"))


@pytest.mark.skipif(not ls.built_with_cuda(), reason="needs a build with CUDA")
def test_a_gpu_that_is_not_there_gives_a_cuda_error(torch_cuda):
    with pytest.raises(ls.CudaError, match=r"\(cudaError\w+\); .*test_devices\.py") as raised:
        ls.position_ids(on("cuda:100"))
    assert raised.value.status in (35, 100, 101)  # No driver, no device, or no such device.


@pytest.mark.skipif(
    not (ls.built_with_cuda() and torch.cuda.is_available()),
    reason="needs a GPU, and a build with CUDA",
)
def test_calls_queue_behind_the_work_of_a_side_stream_and_do_not_wait_for_it():
    def step(values):
        values.requires_grad_()
        loss = ls.aggregate_loss(values, mask=None, normalizer=ls.count_tokens(ls.LOCAL, values))
        loss.backward()
        return loss

    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        step(torch.zeros(2, 3, device="cuda").add_(1))  # Loading a kernel may wait.
        values = torch.zeros(2, 3, device="cuda")
        torch.cuda._sleep(2_000_000_000)
        loss = step(values.add_(2))
        assert not side.query()
        assert loss.item() == pytest.approx(2)
        close(values.grad, torch.full_like(values, 1 / 6))
