"""Ranks of an unchanged script that make different collectives."""

import contextlib
import threading
import time

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import nn

import lockstep_torch as ls
from checked_ranks import hang, line_of, run_ranks

both_ways_in = pytest.mark.parametrize("strict", [False, True])


def all_say(ranks, *parts):
    """Every rank has failed, and printed one message with all the parts."""
    for status, output in ranks:
        assert status == 1, output
        assert output.count("lockstep::check:") == 1, output
        for part in parts:
            assert part in output


@both_ways_in
def test_different_collectives_end_even_the_rank_that_is_inside_the_backend(tmp_path, strict):
    def body(rank):
        print("what was buffered")
        dist.all_reduce(torch.ones(3))  # matched
        if rank == 0:
            dist.all_reduce(torch.ones(2, 4))  # reduce
            return
        time.sleep(0.2)
        try:
            dist.all_gather([torch.ones(1), torch.ones(1)], torch.ones(1))  # gather
        except ls.CollectiveMismatch as error:
            assert error.sequence == 2 and "all_reduce(f32 [2, 4], sum)" in str(error)
            print("it raised", flush=True)
            hang()  # So Gloo gives rank 0 no error.

    first, second = run_ranks(body, tmp_path, strict=strict, left_running=[1])
    all_say(
        [first, second._replace(status=1)],
        "the ranks disagree about collective #2\n",
        f"rank 0: all_reduce(f32 [2, 4], sum) at {line_of(body, 'reduce')}",
        f"rank 1: all_gather(f32 [1]) at {line_of(body, 'gather')}",
        f"that matched: all_reduce(f32 [3], sum) at {line_of(body, 'matched')}",
        "what was buffered",
    )
    assert "it raised" in second.output


def test_a_rank_that_waits_while_it_handles_an_exception_is_ended_too(tmp_path):
    def body(rank):
        try:
            raise MemoryError
        except MemoryError:
            time.sleep(0.3 * rank)
            with contextlib.suppress(ls.CollectiveMismatch):
                dist.all_reduce(ones(1 + rank))
            hang()

    assert run_ranks(body, tmp_path, left_running=[1])[0].status == 1


def ones(count, dtype=torch.float32):
    return torch.ones(count, dtype=dtype)


CASES = {
    "shape": (lambda r: dist.all_reduce(ones(2 + r)), "(f32 [2], sum)", "(f32 [3], sum)"),
    "dtype": (
        lambda r: dist.all_reduce(ones(2, [torch.bfloat16, torch.float16][r])),
        "(bf16 [2], sum)",
        "(f16 [2], sum)",
    ),
    "reduction": (
        lambda r: dist.all_reduce(ones(2), [dist.ReduceOp.SUM, dist.ReduceOp.MAX][r]),
        "(f32 [2], sum)",
        "(f32 [2], max)",
    ),
    "functional reduction": (
        lambda r: functional.all_reduce(ones(2), ["min", "max"][r], dist.group.WORLD) + 1,
        "(f32 [2], min)",
        "(f32 [2], max)",
    ),
    "root": (lambda r: dist.broadcast(ones(2), r), "[2], root=0)", "[2], root=1)"),
    "gathered rows": (
        lambda r: dist.all_gather([ones(1 + r), ones(1 + r)], ones(1 + r)),
        "all_gather(f32 [1])",
        "all_gather(f32 [2])",
    ),
    "even splits": (
        lambda r: dist.all_to_all_single(ones(2 + 2 * r), ones(2 + 2 * r)),
        "(f32, 2 elements",
        "(f32, 4 elements",
    ),
    "objects": (
        lambda r: dist.broadcast_object_list([0]) if r else dist.all_gather_object([0, 0], "a"),
        "(all_gather_object)",
        "(broadcast_object_list)",
    ),
    "a long list": (
        lambda r: dist.all_reduce_coalesced([ones(5 + r * (i == 200)) for i in range(300)]),
        "all_reduce_coalesced(f32 [5]",
        "f32 [5], f32 [6], f32 [5]",
    ),
    "a barrier": (
        lambda r: dist.all_reduce(ones(1), async_op=True).wait() if r else dist.barrier(),
        "rank 0: barrier()",
        "rank 1: all_reduce",
    ),
}


@both_ways_in
@pytest.mark.parametrize("case", CASES)
def test_calls_that_differ(tmp_path, case, strict):
    body, *parts = CASES[case]
    all_say(run_ranks(body, tmp_path, strict=strict), *parts, "test_check_mismatches.py:")


@pytest.mark.skipif(torch.__version__ < "2.6", reason="its ReduceOp cannot be read from Python")
def test_strict_compares_the_reduction_of_a_call_on_the_group_itself(tmp_path):
    def body(rank):
        dist.group.WORLD.allreduce(ones(2), [dist.ReduceOp.SUM, dist.ReduceOp.MAX][rank]).wait()

    all_say(run_ranks(body, tmp_path, strict=True), "[2], sum)", "[2], max)")


def test_a_subgroup_fails_the_ranks_outside_it_too(tmp_path):
    def body(rank):
        group = dist.new_group([1, 2])
        hang() if rank == 0 else dist.all_reduce(ones(rank), group=group)

    all_say(run_ranks(body, tmp_path, 3), "(ranks 1-2)", "rank 1: all_reduce(f32 [1]", "rank 2: ")


def test_a_rank_that_has_not_come_is_shown_by_its_last_call(tmp_path):
    def body(rank):
        dist.barrier()  # last
        hang() if rank == 2 else dist.all_reduce(ones(1 + rank))

    last = f"rank 2 last entered collective #1, barrier() at {line_of(body, 'last')}"
    all_say(run_ranks(body, tmp_path, 3), last)


@both_ways_in
@pytest.mark.parametrize("call", [dist.all_reduce, lambda *a, **k: dist.reduce(*a, 0, **k)])
def test_ranks_that_block_each_other_in_two_groups(tmp_path, call, strict):
    def body(rank):
        other = dist.new_group([0, 1])
        call(ones(1), group=other if rank else None)  # call

    all_say(run_ranks(body, tmp_path, strict=strict), "in different groups", line_of(body, "call"))


def extra_step(rank, model):
    for _ in range(1 + rank):
        model(torch.ones(2, 4)).sum().backward()  # step
    dist.all_gather_object([None, None], "metrics")  # metrics


def test_one_more_step_under_ddp(tmp_path, backward_after_fork):
    def body(rank):
        model = nn.parallel.DistributedDataParallel(nn.Linear(4, 3))
        for _ in range(2):  # It rebuilds its buckets once.
            model(torch.ones(2, 4)).sum().backward()
        extra_step(rank, model)

    step, metrics = line_of(extra_step, "step"), line_of(extra_step, "metrics")
    ranks = run_ranks(body, tmp_path)
    all_say(ranks, "rank 1: all_reduce(f32 [15]", step, "backward)", metrics)


@pytest.mark.parametrize("has_communicator", [False, True])
def test_ddp_meets_a_collective_of_locksteps_own(tmp_path, has_communicator, backward_after_fork):
    def body(rank):
        comm = ls.connect() if has_communicator else dist.group.WORLD
        model = nn.parallel.DistributedDataParallel(nn.Linear(4, 3))
        for _ in range(3 + rank):
            model(torch.ones(2, 4)).sum().backward()  # step
        ls.all_reduce(comm, ones(1))  # own

    all_say(run_ranks(body, tmp_path), line_of(body, "step"), line_of(body, "own"))


@pytest.mark.skipif(torch.__version__ < "2.6", reason="it has no FSDP2 on the CPU")
def test_one_more_step_under_fsdp2(tmp_path, backward_after_fork):
    from torch.distributed.fsdp import fully_shard

    ranks = run_ranks(lambda rank: extra_step(rank, fully_shard(nn.Linear(4, 4))), tmp_path)
    all_say(ranks, "rank 1: all_gather_into_tensor(f32 [10]) at " + line_of(extra_step, "step"))


@both_ways_in
def test_compiled_collectives(tmp_path, strict):
    import torch._dynamo

    def body(rank):
        @torch.compile(backend="aot_eager", fullgraph=True)
        def mean(values):
            return functional.all_reduce(values * 2, "sum", dist.group.WORLD) / 2

        assert mean(ones(2)).tolist() == [2, 2]
        mean(ones(3 + rank))  # call

    all_say(run_ranks(body, tmp_path, strict=strict), "f32 [3]", "f32 [4]", line_of(body, "call"))


def test_a_backward_pass_on_a_thread_shows_the_main_threads_line(tmp_path, backward_after_fork):
    def body(rank):
        # As on a GPU, the call comes from another thread, which has none of the user's frames.
        values = ones(1 + rank).requires_grad_()
        values.register_hook(dist.all_reduce)
        thread = threading.Thread(target=values.sum().backward)
        thread.start(), thread.join()  # backward

    for _, output in run_ranks(body, tmp_path):
        assert f"rank 1: all_reduce(f32 [2], sum) at {line_of(body, 'backward')}" in output


def from_two_lines(rank):
    values = ones(2)
    for _ in range(3):
        if rank == 0:
            dist.all_reduce(values)  # one
        else:
            dist.all_reduce(values)  # other
    assert values.tolist() == [8, 8]


def test_equal_calls_from_two_lines_give_one_warning(tmp_path):
    first, second = run_ranks(from_two_lines, tmp_path)
    assert first.status == 0 and second == (0, "")
    assert first.output.count("lockstep::check: equal calls met from different lines") == 1
    assert line_of(from_two_lines, "one") in first.output
    assert line_of(from_two_lines, "other") in first.output


def test_strict_refuses_them(tmp_path):
    ranks = run_ranks(from_two_lines, tmp_path, strict=True)
    all_say(ranks, "differ only in their lines", line_of(from_two_lines, "other"))


def test_a_helper_that_is_called_from_two_lines_is_seen_through(tmp_path):
    def helper():
        dist.all_reduce(ones(1))

    def body(rank):
        if rank == 0:
            helper()  # one
        else:
            helper()

    all_say(run_ranks(body, tmp_path, strict=True), f", from {line_of(body, 'one')}")
