"""What holds for every call: borrowed memory, named errors, threads and stubs."""

import inspect
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import lockstep_torch as ls
from lockstep_torch import _native
from lockstep_torch._call import Call

LOGITS = torch.zeros(2, 3, 5)
TOKENS = torch.zeros(2, 3, dtype=torch.int64)


def test_a_slice_is_borrowed_where_it_lies():
    sliced = torch.zeros(2, 4, 8, dtype=torch.bfloat16, requires_grad=True)[1:, :-1, 1:6]
    with Call("test") as call:
        assert call.borrow_rows("logits", sliced).address == sliced.data_ptr()


@pytest.mark.skipif(
    not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"), reason="needs a newer PyTorch"
)
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_plain_tensors_are_taken_in_cpp_and_any_other_is_copied_or_refused(monkeypatch):
    values, offsets = torch.nn.Parameter(torch.arange(5.0)), torch.tensor([0, 2, 5])
    odd = torch.frombuffer(bytearray(21), dtype=torch.float32, offset=1).copy_(values.detach())
    freed = torch.ones(8)[3:]
    freed.untyped_storage().resize_(0)  # As FSDP does to its gathered weights.
    borrowed, borrow = [], Call.borrow
    monkeypatch.setattr(Call, "borrow", lambda *x: borrowed.append(x[1]) or borrow(*x))

    def rewards(ref, offsets=offsets):
        return ls.kl_rewards(-values, ref_logprobs=ref, mask=None, beta=1, cu_seqlens=offsets)

    assert (rewards(values).tolist(), borrowed) == ([0, 2, 4, 6, 8], [])
    assert (rewards(odd).tolist(), borrowed) == ([0, 2, 4, 6, 8], ["cu_seqlens", "ref_logprobs"])
    for ref, message in [
        (torch._neg_view(values), "a lazily negated"),
        (values.to_sparse(), "in layout"),
        (freed, "a tensor whose storage has no memory"),
        (values.to("meta"), "on device meta"),
        (values.to(torch.float8_e5m2), "torch.float8_e5m2"),
        (torch.nested.as_nested_tensor([odd.clone()]), "a nested tensor"),
    ]:
        with pytest.raises(ls.ArgumentError, match=f"ref_logprobs is {message}"):
            rewards(ref)
    with pytest.raises(ls.ArgumentError, match="cu_seqlens is a lazily negated"):
        rewards(values, torch._neg_view(offsets))


ON_TWO_THREADS = """
import os, signal, torch
threads = lambda: len(os.listdir("/proc/self/task"))
logits, tokens = torch.randn(4, 16, 20000), torch.randint(20000, (4, 16))
torch.set_num_threads(2)
logits.exp()
if os.fork() == 0:
    signal.alarm(60)
    import lockstep_torch as ls
    print(ls.token_logprobs(logits, tokens).numel(), flush=True)
    os._exit(0)
os.wait()
import lockstep_torch as ls
torch.set_num_threads(1)
expected = ls.token_logprobs(logits, tokens).tolist()
torch.set_num_threads(2)
before = threads()
print(ls.token_logprobs(logits, tokens).tolist() == expected, threads() - before, flush=True)
if os.fork() == 0:
    signal.alarm(60)
    print(ls.token_logprobs(logits, tokens).tolist() == expected, threads(), flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.skipif(not torch.backends.openmp.is_available(), reason="needs OpenMP")
def test_calls_share_pytorchs_threads_except_in_a_forked_child():
    printed = subprocess.check_output([sys.executable, "-c", ON_TWO_THREADS], text=True)
    assert printed.splitlines() == ["64", "True 0", "True 2"]


def test_the_module_does_not_link_to_libtorch():
    libraries = subprocess.check_output(["ldd", _native.__file__], text=True)
    assert "libc.so" in libraries
    assert "libtorch" not in libraries
    assert "libc10" not in libraries


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"logits": LOGITS.double()}, ls.ArgumentError, "logits is f64; .* f32, bf16 or f16"),
        ({"logits": LOGITS.cfloat()}, ls.ArgumentError, "logits is torch.complex64; .* float32"),
        ({"logits": LOGITS.to("meta")}, ls.ArgumentError, "logits is on device meta; .* cpu"),
        ({"logits": LOGITS.to_sparse()}, ls.ArgumentError, "logits is in layout .*sparse_coo"),
        ({"logits": LOGITS.cfloat().conj().imag}, ls.ArgumentError, "logits is a lazily negated"),
        ({"logits": LOGITS[0]}, ls.ShapeError, r"logits is \(3, 5\) .* \(batch, seq, vocab\)"),
        ({"tokens": None}, ls.ArgumentError, "tokens is of type NoneType; give a torch.Tensor"),
        ({"tokens": TOKENS.float()}, ls.ArgumentError, "tokens is f32; .* int32 or int64"),
        ({"tokens": TOKENS[:, 1:]}, ls.ShapeError, r"tokens is \(2, 2\) but logits is \(2, 3, 5\)"),
        ({"tokens": TOKENS + 5}, ls.IndexOutOfRange, "vocabulary"),
        ({"mask": TOKENS.short()}, ls.ArgumentError, "mask is int16; .* bool, uint8"),
        ({"temperature": True}, ls.ArgumentError, "temperature is True; give a number"),
        ({"ignore_index": False}, ls.ArgumentError, "ignore_index is False; give a whole number"),
        ({"temperature": "0.7"}, ls.ArgumentError, "temperature is '0.7'; give a number"),
        ({"temperature": torch.ones(2)}, ls.ArgumentError, "temperature is tensor.*give a number"),
        ({"ignore_index": 1.0}, ls.ArgumentError, "ignore_index is 1.0; give a whole number"),
        ({"temperature": 0}, ls.ArgumentError, "temperature is 0; give"),
    ],
)
def test_an_error_names_what_came_what_was_expected_and_the_line(change, kind, message):
    with pytest.raises(kind, match=message) as raised:
        line = inspect.currentframe().f_lineno + 1
        ls.token_logprobs(**{"logits": LOGITS, "tokens": TOKENS} | change)
    error = raised.value
    assert (error.operation, error.file, error.line) == ("token_logprobs", "test_binding.py", line)
    assert f"(called at test_binding.py:{line})" in str(error)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ls.whiten(None, x, mask=None), "comm is of type NoneType"),
        (lambda x: ls.all_reduce_coalesced(ls.LOCAL, x), "tensors is of type Tensor"),
        (lambda x: ls.count_tokens(ls.LOCAL, None), "mask is of type NoneType"),
        (lambda x: ls.reduce_stats(ls.LOCAL, {}), "stats is of type dict"),
        (
            lambda x: ls.aggregate_loss(x, mask=None, normalizer=x),
            r"normalizer is .*\(2, 3\); give",
        ),
        (lambda x: ls.aggregate_loss(x, mask=None, normalizer=True), "normalizer is of type bool"),
        (
            lambda x: ls.kl_rewards(x, ref_logprobs=x, mask=None, beta=x),
            "(?s)beta is .*give a number",
        ),
        (lambda x: ls.gae(x, values=x, mask=None, lam=x[:, 0], returns_lam="1"), "returns_lam is"),
        (lambda x: ls.gae(x, values=x, mask=None, lam=2), ": lam is 2"),
        (
            lambda x: ls.value_loss(x, old_values=x, returns=x, mask=None, normalizer=1, clip=-1),
            "or None for",
        ),
        (lambda x: ls.whiten(ls.LOCAL, x, mask=None, unbiased=1), "is 1; give True or False"),
        (lambda x: ls.AdaptiveKLController(beta=None, target=6), "beta is None; give a number"),
        (lambda x: ls.preflight([torch.nn.Linear(1, 1)], TOKENS), "not a list of ModelLimits"),
        (lambda x: ls.value_loss(x, returns=x, mask=None, normalizer=1), "or clip=None"),
        (lambda x: ls.gae(x, values=x, mask=None, holes="fill"), "'fill'; give one of skip, zero"),
        (lambda x: ls.embed(x, TOKENS, padding_index=2), "padding_index is 2; .* from 0 to 1"),
        (
            lambda x: ls.aggregate_loss(x, mask=None, normalizer=1, stats=ls.ValueStats()),
            "stats is of type ValueStats; give a LossStats",
        ),
    ],
)
def test_other_refusals(call, message):
    with pytest.raises(ls.ArgumentError, match=message):
        call(torch.zeros(2, 3))


def test_an_error_keeps_its_fields_through_pickle():
    with pytest.raises(ValueError) as raised:
        ls.token_logprobs(LOGITS, TOKENS[:1])
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.argument, error.actual, error.expected) == ("tokens", "(1, 3)", "(2, 3, 5)")


def test_an_error_in_backward_names_the_forward_line(device):
    logits, tokens = LOGITS.to(device, copy=True), TOKENS.to(device, copy=True)
    line = inspect.currentframe().f_lineno + 1
    logprobs = ls.token_logprobs(logits.requires_grad_(), tokens)
    tokens.data[1, 2] = 9  # Behind autograd's back.
    with pytest.raises(ls.IndexOutOfRange) as raised:
        logprobs.sum().backward()
        ls.synchronize()
    assert (raised.value.operation, raised.value.line) == ("token_logprobs_grad", line)


def test_threads_may_call_at_once_and_share_statistics(device):
    logits, tokens = torch.randn(4, 8, 1000), torch.randint(1000, (4, 8))
    expected, stats = ls.token_logprobs(logits, tokens), ls.LossStats()

    def work(_):
        logprobs = ls.token_logprobs(logits, tokens)
        ls.aggregate_loss(logprobs, mask=None, normalizer=1, stats=stats)
        return torch.equal(logprobs, expected)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(100)))
    assert ls.reduce_stats(ls.LOCAL, stats).tokens == 100 * tokens.numel()


def test_the_package_is_installed_with_its_types():
    package = Path(ls.__file__).parent
    assert "class PolicySummary(BatchCounts):" in (package / "_native.pyi").read_text()
    assert (package / "py.typed").exists()
