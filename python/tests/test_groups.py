"""Collectives that are given a `torch.distributed` group, which carries their packed tensors."""

import contextlib
import gc
import math
import threading
import weakref
from fractions import Fraction
from unittest import mock

import pytest
import torch
import torch.distributed as dist

import lockstep_torch as ls
from gloo_ranks import cases_in, run_cases
from lockstep_torch import _call, _store
from lockstep_torch._store import StoreTransport

RANKS = 3
REALS = (torch.bfloat16, torch.float16, torch.float32, torch.float64)
INTEGERS = (
    *(torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint8, torch.uint16, torch.uint32, torch.uint64),
)


@contextlib.contextmanager
def carried():
    """Lists the address and the length of each tensor that a group is given."""
    seen = []

    def spy(original):
        def call(*arguments):
            for each in arguments:
                for tensor in each if isinstance(each, list) else [each]:
                    if isinstance(tensor, torch.Tensor):
                        seen.append((tensor.data_ptr(), tensor.nbytes))
            return original(*arguments)

        return call

    names = ("all_reduce", "broadcast", "all_gather")
    with mock.patch.multiple(dist, **{name: spy(getattr(dist, name)) for name in names}):
        yield seen


def case_the_group_gets_only_aligned_addresses_and_lengths(group):
    rank = group.rank()
    model = torch.nn.BatchNorm1d(3).bfloat16()
    model.register_buffer("rope", torch.full((7,), 2.0 * rank).bfloat16()[1:])
    model.register_buffer("flags", torch.tensor([True, rank == 0, False]))
    odd = torch.frombuffer(bytearray(7), dtype=torch.bfloat16, offset=1)
    with carried() as seen:
        ls.all_reduce_coalesced(group, model.buffers(), op="mean")
        ls.all_reduce(group, odd.fill_(rank), op="max")
        ls.broadcast(group, model.rope[1:], root=2)
        ls.gather_rows(group, odd[:rank])
    assert len(seen) == 3 + 1 + 1 + (RANKS + 1)
    assert {(address % 16, length % (16 * RANKS)) for address, length in seen} == {(0, 0)}
    assert model.rope.tolist() == [2] * 6
    assert model.flags.tolist() == [True, False, False]
    assert odd.tolist() == [2] * 3


def case_floats_accumulate_widely_and_keep_nan(group):
    references = {"sum": torch.sum, "mean": torch.mean, "min": torch.amin, "max": torch.amax}
    for dtype in REALS:
        everybody = torch.randn(RANKS, 4, 6).to(dtype)
        everybody[:, 0, 0] = torch.tensor([256, 1, 1])  # bf16 would lose both ones.
        everybody[:, 1, ::2] = torch.eye(RANKS).masked_fill(torch.eye(RANKS) == 1, math.nan)
        everybody[1, 2, 0] = -math.inf
        for op, reference in references.items():
            ours = everybody[group.rank()].clone()
            ls.all_reduce(group, ours[:, ::2].T, op=op)
            expected = reference(everybody.double(), 0)[:, ::2].to(dtype)
            torch.testing.assert_close(ours[:, ::2], expected, equal_nan=True)
            assert ours[0, 0] == expected[0, 0]
            assert torch.equal(ours[:, 1::2], everybody[group.rank(), :, 1::2])
        lowest = torch.full((1,), torch.finfo(dtype).min, dtype=dtype)
        ls.all_reduce(group, lowest, op="mean")
        assert lowest.item() == pytest.approx(torch.finfo(dtype).min)


def case_integers_are_exact_at_their_limits(group):
    for dtype in INTEGERS:
        low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        columns = [(high,) * 3, (low,) * 3, (low, low + 1, low + 1), (high, 1, low), (1, 2, 2)]
        references = {
            "sum": lambda x, low=low, high=high: (sum(x) - low) % (high - low + 1) + low,
            "mean": lambda x: math.trunc(Fraction(sum(x), RANKS)),
            "min": min,
            "max": max,
        }
        for op, reference in references.items():
            mine = b"".join(
                each[group.rank()].to_bytes(dtype.itemsize, "little", signed=low < 0)
                for each in columns
            )
            ours = torch.frombuffer(bytearray(mine), dtype=dtype)
            ls.all_reduce(group, ours, op=op)
            assert ours.tolist() == [reference(each) for each in columns], (dtype, op)


def case_complex_numbers_are_summed_averaged_and_moved(group):
    everybody = torch.randn(RANKS, 5, dtype=torch.complex64)
    with ls.connect_over(dist.new_group()) as native:
        for comm in (group, native):
            summed, averaged, sent = (everybody[group.rank()].clone() for _ in range(3))
            torch.testing.assert_close(ls.all_gather(comm, sent), everybody)
            ls.all_reduce(comm, summed)
            ls.all_reduce_coalesced(comm, [torch.ones(1), averaged, averaged], op="mean")
            ls.broadcast(comm, sent, root=1)
            torch.testing.assert_close(summed, everybody.sum(0))
            torch.testing.assert_close(averaged, everybody.mean(0))
            assert torch.equal(sent, everybody[1])


def case_float8_and_complex_tensors_move_bit_for_bit(group):
    names = ["complex32", "complex128", "float8_e4m3fn", "float8_e5m2fnuz", "float8_e8m0fnu"]
    codes = torch.arange(RANKS * 96).remainder(251).to(torch.uint8).view(RANKS, 3, 32)
    with ls.connect_over(dist.new_group()) as native:
        for comm in (group, native):
            for dtype in (getattr(torch, name) for name in names if hasattr(torch, name)):
                mine = codes[group.rank()].clone().view(dtype)
                assert torch.equal(ls.all_gather(comm, mine).view(torch.uint8), codes)
                rows = ls.gather_rows(comm, mine[: group.rank()])
                assert torch.equal(rows[1].view(torch.uint8), codes[1, :1])
                ls.broadcast(comm, mine.T, root=1)
                assert torch.equal(mine.view(torch.uint8), codes[1])


def case_a_tied_tensor_is_reduced_once_in_any_buckets(group):
    for bucket_bytes in (0, 8):
        tied, other = torch.ones(3), torch.full((5,), 2.0)
        listed = [tied, torch.ones(0), other, tied, torch.ones(0, dtype=torch.int8)]
        ls.all_reduce_coalesced(group, listed, bucket_bytes=bucket_bytes)
        assert (tied.tolist(), other.tolist()) == ([3] * 3, [6] * 5)
    ls.all_reduce_coalesced(group, [])


def case_missing_gradients_count_as_zeros(group):
    used, unused = torch.nn.Parameter(torch.ones(3)), torch.nn.Parameter(torch.ones(2))
    if group.rank() > 0:
        used.grad = torch.full((3,), float(group.rank()))
    ls.all_reduce_gradients(group, [used, unused])
    assert (used.grad.tolist(), unused.grad) == ([3] * 3, None)


def case_the_math_takes_a_group_too(group):
    mine = torch.tensor([[float(group.rank())]])
    assert ls.whiten(group, mine, mask=None).item() == pytest.approx(group.rank() - 1)


def case_gathers(group):
    assert ls.all_gather(group, torch.tensor(group.rank() == 1)).tolist() == [False, True, False]
    for counts in [(1, 0, 3), (0, 0, 0)]:
        rows = [(torch.arange(3 * count).view(3, count) + count).T.short() for count in counts]
        gathered = ls.gather_rows(group, rows[group.rank()])
        assert [each.tolist() for each in gathered] == [each.tolist() for each in rows]


def case_a_root_is_a_rank_of_its_subgroup(group):
    pair = dist.new_group([1, 2])
    value = torch.tensor(group.rank())
    if group.rank() == 0:
        with pytest.raises(ls.ArgumentError, match="group that this rank is in"):
            ls.broadcast(pair, value)
    else:
        ls.broadcast(pair, value, root=1)
        assert value == 2


def case_a_mismatch_never_reaches_the_group(group):
    buffers = [torch.ones(2), torch.ones(8 if group.rank() == 2 else 4)]
    message = r"(?s)first differ at tensors\[1\].*rank 2: f32 \[8\]"
    with carried() as seen, pytest.raises(ls.CollectiveMismatch, match=message):
        ls.all_reduce_coalesced(group, buffers)
    assert (seen, buffers[0].tolist()) == ([], [1, 1])
    dist.barrier(group)


def case_different_collectives_are_named_with_their_lines(group):
    collective = ls.all_gather if group.rank() else ls.all_reduce
    message = r"(?s)rank 0: all_reduce\(f32 \[2\], sum\) at test_groups.py:\d+.*all_gather"
    with pytest.raises(ls.CollectiveMismatch, match=message):
        collective(group, torch.ones(2))


def case_a_refused_argument_reaches_the_others(group):
    error = ls.ArgumentError if group.rank() == 1 else ls.PeerFailure
    with pytest.raises(error, match="root is 7"):
        ls.broadcast(group, torch.ones(2), root=7 if group.rank() == 1 else 0)


def case_a_group_that_takes_no_cpu_tensors_lends_its_store(group):
    gpu_only = dist.new_group(backend="cuda:gloo")
    with carried() as seen, ls.connect_over(gpu_only) as explicit:
        for comm in (gpu_only, explicit):
            values = torch.arange(1000) * group.rank()
            ls.all_reduce(comm, values)
            assert torch.equal(values, torch.arange(1000) * 3)
    assert seen == []


def case_connect_joins_the_default_group_without_a_launcher(group):
    for _ in range(2):
        with ls.connect() as comm:
            value = torch.tensor(comm.rank + 1)
            ls.all_reduce(comm, value)
            assert (comm.rank, value) == (group.rank(), 6)
            assert ls.count_tokens(comm, torch.ones(1, comm.rank)).tokens == 3


def case_connecting_before_the_default_group_is_refused(group):
    with mock.patch.object(dist.distributed_c10d._world, "_default_pg", None):
        early = ls.connect()
    with pytest.raises(ls.ArgumentError, match=r"has 3 ranks; call connect\(\) after init_"):
        ls.all_reduce(early, torch.ones(1))


def case_a_destroyed_group_is_freed(group):
    passing = dist.new_group()
    ls.all_reduce(passing, torch.ones(1))
    reference = weakref.ref(passing)
    dist.barrier(group)
    dist.destroy_process_group(passing)
    del passing
    gc.collect()
    assert reference() is None


CASES = cases_in(globals())


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    return run_cases(CASES, RANKS, tmp_path_factory.mktemp("ranks"))


@pytest.mark.parametrize("case", [each.__name__ for each in CASES])
def test_on_three_ranks(outcomes, case):
    assert not outcomes[case], outcomes[case]


def test_the_keys_of_an_earlier_job_are_not_read(monkeypatch):
    monkeypatch.setattr(_store, "FIRST_ROUND_SECONDS", 0)
    store = dist.HashStore()
    for job in (b"a", b"b"):
        ranks = [StoreTransport(store, rank, 2, "group") for rank in range(2)]
        ranks[0].start_all_gather(bytearray(job))
        assert ranks[0].wait(0) is None
        ranks[1].start_all_gather(bytearray(job.upper()))
        results = [each.wait(0) for each in ranks * 2]
        assert results[2:] == [job + job.upper()] * 2


def test_the_store_does_not_fill_up():
    store = dist.HashStore()

    def rank_main(rank):
        transport = StoreTransport(store, rank, 2, "group")
        for _ in range(50):
            transport.start_all_gather(bytearray([rank]))
            assert transport.wait(20) == b"\0\1"

    other = threading.Thread(target=rank_main, args=[1])
    other.start()
    rank_main(0)
    other.join()
    assert store.num_keys() == 5


@pytest.fixture
def world_of_one(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield dist.group.WORLD
    dist.destroy_process_group()


def test_each_device_packs_for_the_group(world_of_one, device):
    """The group stands in for a peer with the same tensors, so that unpacking shows."""
    grid = torch.arange(15.0).view(3, 5).bfloat16()
    buffers = [grid[:, 1::2], torch.tensor([1 + 2j]), torch.tensor(7), torch.ones(3).half()]
    expected = [2 * each for each in buffers]
    with mock.patch.object(dist, "all_reduce", lambda x, *_: x.mul_(2)), carried() as seen:
        ls.all_reduce_coalesced(world_of_one, buffers)
        gathered = ls.gather_rows(world_of_one, grid.T)
    assert {(address % 16, length % 16) for address, length in seen} == {(0, 0)}
    assert all(map(torch.equal, buffers, expected))
    assert grid[0].tolist() == [0, 2, 2, 6, 4]
    assert torch.equal(gathered[0], grid.T)
    assert torch.equal(ls.all_gather(ls.LOCAL, grid), grid[None])


def test_cuda_tensors_without_a_group_are_refused(two_ranks, monkeypatch):
    require_device = _call.Call._require_device
    gpu = torch.device("cuda", 0)
    monkeypatch.setattr(_call.Call, "_require_device", lambda x, y, _: require_device(x, y, gpu))
    monkeypatch.setattr(_call.Call, "_use_gpu", lambda *_: None)

    def body(comm):
        with pytest.raises(ls.ArgumentError, match=r"for CUDA tensors; give a torch\.distributed"):
            ls.all_reduce(comm, torch.ones(2))

    two_ranks(body)


@pytest.mark.parametrize(
    ("tensors", "shown"),
    [
        ((torch.ones(2, dtype=torch.complex64), torch.ones(2, 2)), ("complex64 [2]", "f32 [2, 2]")),
        (
            (torch.zeros(2, dtype=torch.float8_e4m3fn), torch.zeros(2, dtype=torch.uint8)),
            ("f8_e4m3fn [2]", "uint8 [2]"),
        ),
    ],
)
def test_the_same_bytes_of_another_dtype_are_a_mismatch(two_ranks, tensors, shown):
    def body(comm):
        with pytest.raises(ls.CollectiveMismatch) as caught:
            ls.broadcast(comm, tensors[comm.rank])
        assert all(each in str(caught.value) for each in shown)

    two_ranks(body)


def test_float8_is_padded_but_not_reduced():
    values = torch.tensor([448.0, -1.0]).to(torch.float8_e4m3fn)
    with pytest.raises(ls.ArgumentError, match="f8_e4m3fn; that type can be moved but not reduced"):
        ls.all_reduce(ls.LOCAL, values)
    mask = torch.tensor([[True, False, True]])
    padded = ls.restore_padding(values, ls.row_offsets(mask), mask=mask, pad_value=0.5)
    assert padded.float().tolist() == [[448, 0.5, -1]]
    waves = torch.tensor([[1j, 2, 3 - 1j]], requires_grad=True)
    packed, _ = ls.remove_padding(waves, mask=mask)
    packed.backward(torch.tensor([2j, 1]))
    assert (packed.tolist(), waves.grad.tolist()) == ([1j, 3 - 1j], [[2j, 0, 1]])


def test_complex_numbers_have_no_order():
    with pytest.raises(ls.ArgumentError, match=r"op is max; tensors\[0\] is complex64"):
        ls.all_reduce_coalesced(ls.LOCAL, [torch.tensor(1j)], op="max")
    with pytest.raises(ls.ArgumentError, match="resolve_conj"):
        ls.all_reduce(ls.LOCAL, torch.tensor(1j).conj())
