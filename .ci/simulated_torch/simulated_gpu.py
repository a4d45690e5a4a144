"""A pytest plugin that sends the binding's calls to the simulator, which PyTorch cannot run on.

It keeps the CPU case of each test that takes the `device` fixture, and tells the binding that every
tensor is on a GPU. Around each call it copies their storage there and back, on the current stream.
"""

import ctypes
import os
import threading
from ctypes import byref, c_int, c_size_t, c_ulonglong, c_void_p
from types import SimpleNamespace

import pytest
import torch
from lockstep_torch import _call, _native

RUNTIME = ctypes.CDLL(os.environ["SIMULATED_RUNTIME"])
DL_CUDA, NON_BLOCKING, ANY_DIRECTION, THREAD_LOCAL_CAPTURE = 2, 1, 4, 1
NEVER_WAIT = [
    *("token_logprobs", "token_logprobs_grad", "embed", "embed_grad", "position_ids"),
    *("policy_loss", "value_loss", "aggregate_loss", "kl_rewards", "token_kl", "gae"),
    *("dpo_loss", "pairwise_loss", "importance_weights", "drop_stale_rows", "shape_scores"),
    *("discounted_returns", "sum_tokens", "spread_to_tokens", "response_mask", "full_kl"),
    *("full_divergence", "top_k_divergence", "logits_loss"),
    *("soft_cap", "soft_cap_grad", "write_sums", "add_sums"),
    *("whiten", "count_tokens", "normalize_weights"),  # Without other ranks.
]

capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class DLTensorHead(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("device_type", c_int), ("device_id", c_int))


def cuda(name, *arguments):
    status = getattr(RUNTIME, f"cuda{name}")(*arguments)
    assert status == 0, f"cuda{name} gave {status}"


def made_by(name, *arguments):
    handle = c_void_p()
    cuda(name, byref(handle), *arguments)
    return handle


class Gpu:
    """Where tensors are said to be. The binding always finds device 0 current."""

    def __init__(self):
        self.device, self.stream = 0, c_void_p()
        self._process = os.getpid()
        self._of_thread = threading.local()

    def is_used(self):
        return self.device is not None and os.getpid() == self._process

    def move_to(self, device, *, side_stream):
        self.device, self.stream = device, c_void_p()
        if side_stream:
            self.stream = self._on_device(made_by, "StreamCreateWithFlags", NON_BLOCKING)

    def upload(self, capsule, storage):
        """The native module borrows its tensors inside a call, so a capture pauses for the copy."""
        is_capturing = vars(self._of_thread).get("is_capturing")
        if is_capturing:
            self._end_capture()
        self._upload(capsule, storage)
        if is_capturing:
            self._begin_capture()

    def _upload(self, capsule, storage):
        copies = vars(self._of_thread).setdefault("copies", {})
        host, size = storage.data_ptr(), storage.nbytes()
        if host not in copies:
            copies[host] = storage, self._on_device(made_by, "Malloc", c_size_t(size + 1))
            self._copy(copies[host][1], c_void_p(host), size)
        head = DLTensorHead.from_address(capsule_pointer(capsule, b"dltensor"))
        head.data = copies[host][1].value + (head.data or host) - host
        head.device_type, head.device_id = DL_CUDA, self.device

    def download(self):
        for host, (storage, copy) in vars(self._of_thread).pop("copies", {}).items():
            self._copy(c_void_p(host), copy, storage.nbytes())
            cuda("Free", copy)

    def captured(self, function):
        """A call that waits, or uses another stream, cannot pass through a graph."""

        def through_a_graph(*arguments, **named):
            has_peers = any(isinstance(x, _native.Group) and x.size > 1 for x in arguments)
            if has_peers or not self.is_used() or not self.stream:
                return function(*arguments, **named)
            self._begin_capture()
            try:
                return function(*arguments, **named)
            finally:
                self._end_capture()

        return through_a_graph

    def _begin_capture(self):
        cuda("StreamBeginCapture", self.stream, THREAD_LOCAL_CAPTURE)
        self._of_thread.is_capturing = True

    def _end_capture(self):
        """Launches what was captured."""
        self._of_thread.is_capturing = False
        graph = c_void_p()
        cuda("StreamEndCapture", self.stream, byref(graph))
        cuda("GraphLaunch", made_by("GraphInstantiate", graph, c_ulonglong(0)), self.stream)

    def _copy(self, to, source, size):
        self._on_device(cuda, "MemcpyAsync", to, source, c_size_t(size), ANY_DIRECTION, self.stream)
        self._on_device(cuda, "StreamSynchronize", self.stream)

    def _on_device(self, function, *arguments):
        cuda("SetDevice", self.device)
        result = function(*arguments)
        cuda("SetDevice", 0)
        return result


@pytest.fixture(autouse=True, params=[False, True], ids=["default stream", "captured side stream"])
def gpu(request, monkeypatch):
    gpu = Gpu()
    gpu.move_to(1, side_stream=request.param)
    require_device, leave, export = _call.Call._require_device, _call.Call.__exit__, _call.to_dlpack

    def require_gpu(call, name, device):
        require_device(call, name, torch.device("cuda", gpu.device) if gpu.is_used() else device)

    def location_of(call, tensor):
        return call.context.location

    def export_a_copy(tensor):
        capsule = export(tensor)
        if gpu.is_used():
            gpu.upload(capsule, tensor.untyped_storage())
        return capsule

    def download_and_leave(call, *error):
        gpu.download()
        leave(call, *error)

    def current_stream(device):
        return SimpleNamespace(cuda_stream=gpu.stream.value or 0)

    monkeypatch.setattr(_call.Call, "_require_device", require_gpu)
    monkeypatch.setattr(_call.Call, "_location_of", location_of)
    monkeypatch.setattr(_call.Call, "__exit__", download_and_leave)
    monkeypatch.setattr(_call, "to_dlpack", export_a_copy)
    monkeypatch.setattr(torch.cuda, "current_stream", current_stream)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    for name in NEVER_WAIT:
        monkeypatch.setattr(_native, name, gpu.captured(getattr(_native, name)))
    return gpu


def pytest_collection_modifyitems(items):
    # PyTorch cannot multiply what lies in the simulator.
    items[:] = [item for item in items if item.path.name != "test_linear.py"]
    items[:] = [item for item in items if "from_hidden_states" not in item.name]
    items[:] = [item for item in items if not item.callspec.params.get("multiplies")]
    items[:] = [
        item
        for item in items
        if item.callspec.params.get("device") == "cpu" or item.path.name == "test_streams.py"
    ]
