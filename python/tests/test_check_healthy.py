"""Programs that are right run as they did, and the check says nothing."""

import os
import sys
import threading
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import lockstep_torch as ls
from checked_ranks import run_ranks


def wait_for(path):
    while not path.exists():
        os.sched_yield()


def asynchronous_calls_return_before_the_peer_comes(rank, folder):
    values = torch.ones(2)
    if rank == 1:
        wait_for(folder / "returned")
    work = dist.all_reduce(values, async_op=True)
    (folder / "returned").touch()
    work.wait()
    assert values.tolist() == [2, 2]


def groups_are_crossed(rank, _):
    groups = [dist.new_group([0, 1]), dist.new_group([0, 1])]
    values = [torch.ones(1), torch.ones(5)]
    order = [rank, 1 - rank]
    for work in [dist.all_reduce(values[i], group=groups[i], async_op=True) for i in order]:
        work.wait()
    assert [each.sum() for each in values] == [2, 10]


def ddp_joins_uneven_ranks(rank, _):
    model = DistributedDataParallel(nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)))
    with model.join():
        for _ in range(2 + 3 * rank):
            model(torch.randn(3, 2)).sum().backward()


def barriers_and_roots_stand_in_two_branches(rank, _):
    values = torch.full((2,), rank)
    if rank == 0:
        dist.barrier()
        dist.broadcast(values, 0)
        dist.gather(values, [values.clone(), values.clone()])
        dist.scatter(values, [values.clone(), values.clone()])
        dist.gather_object(rank, [None, None])
        dist.send(torch.ones(3), 1)
    else:
        dist.barrier()
        dist.broadcast(values, 0)
        dist.gather(values)
        dist.scatter(values)
        dist.gather_object(rank)
        dist.recv(torch.ones(3), 0)
    dist.monitored_barrier()
    assert values.tolist() == [0, 0]


def sizes_differ_where_they_may(rank, _):
    objects = [None, None]
    dist.all_gather_object(objects, "x" * 100 * rank)
    assert objects == ["", "x" * 100]
    received = torch.empty(3)
    dist.all_to_all_single(received, torch.ones(2 + 2 * rank), [1, 2], [1 + rank] * 2)
    dist.all_reduce(torch.tensor([1.0, rank]).to_sparse())


def a_thread_has_a_group_of_its_own(rank, _):
    group = dist.new_group([0, 1])
    thread = threading.Thread(target=lambda: dist.all_reduce(torch.ones(7), group=group))
    if rank == 0:
        thread.start()
    dist.all_reduce(torch.ones(1))
    if rank == 1:
        thread.start()
    thread.join()


def a_forked_worker_ends(rank, _):
    loader = torch.utils.data.DataLoader(range(2), num_workers=1, multiprocessing_context="fork")
    for each in loader:
        dist.all_reduce(each)
    assert each.item() == 2


def a_call_is_made_at_a_graph_break(rank, _):
    from torch._dynamo.testing import CompileCounter

    counter = CompileCounter()

    @torch.compile(backend=counter)
    def step(values):
        values = values * 2
        dist.all_reduce(values, async_op=True).wait()
        return values + 1

    assert step(torch.ones(1)).item() == 5
    assert counter.frame_count == 2


def locksteps_own_calls_stand_between(rank, _):
    values = torch.ones(1)
    with ls.connect() as comm:
        for each in comm, dist.group.WORLD:
            ls.all_reduce(each, values)
            dist.all_reduce(values)
    assert values.item() == 16


def calls_are_coalesced(rank, _):
    outputs = [torch.empty(1), torch.empty(2)]
    with dist._coalescing_manager():
        for each in outputs:
            dist.reduce_scatter_tensor(each, torch.ones(2 * len(each)))
    assert outputs[1].tolist() == [2, 2]


def an_error_is_logged_and_handled(rank, _):
    try:
        raise ValueError("one bad prompt")
    except ValueError:
        sys.excepthook(*sys.exc_info())
    dist.barrier()


def one_rank_only_traces(rank, _):
    if rank == 0:
        dist.all_reduce(torch.ones(3, device="meta"))
    dist.barrier()


def the_job_starts_again(rank, folder):
    dist.destroy_process_group()
    for size in (3, 4):  # The second finds the first one's address in the store.
        store = dist.FileStore(str(folder / "again"), -1)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
        dist.all_reduce(torch.ones(size))
        store.delete_key(f"0//cpu//0/{rank}")  # Gloo would take its own old address.
        dist.barrier()
        dist.destroy_process_group()


@pytest.mark.parametrize("strict", [False, True])
def test_right_programs(tmp_path, strict, backward_after_fork):
    import torch._dynamo

    def body(rank):
        for program in (
            asynchronous_calls_return_before_the_peer_comes,
            groups_are_crossed,
            ddp_joins_uneven_ranks,
            barriers_and_roots_stand_in_two_branches,
            sizes_differ_where_they_may,
            a_thread_has_a_group_of_its_own,
            a_forked_worker_ends,
            a_call_is_made_at_a_graph_break,
            *([calls_are_coalesced, one_rank_only_traces] if torch.__version__ >= "2.6" else []),
            an_error_is_logged_and_handled,
            locksteps_own_calls_stand_between,
            the_job_starts_again,
        ):
            program(rank, tmp_path)

    for status, output in run_ranks(body, tmp_path, strict=strict):
        assert status == 0 and "lockstep::" not in output, output


def test_training_gives_the_same_bits(tmp_path, backward_after_fork):
    def body(rank):
        model = DistributedDataParallel(nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 1)))
        optimizer = torch.optim.AdamW(model.parameters())
        for step in range(3):
            model(torch.tensor([rank, step, 8])).square().sum().backward()
            optimizer.step()
        print([each.tolist() for each in model.parameters()])

    plain = run_ranks(body, tmp_path, unchecked=[0, 1])
    assert plain[0].status == 0
    assert run_ranks(body, tmp_path) == plain


def test_ranks_go_on_after_rank_0_has_left(tmp_path):
    def body(rank):
        group = dist.new_group([1, 2])
        dist.barrier()
        if rank == 0:
            dist.destroy_process_group()
            (tmp_path / "left").touch()
            return
        wait_for(tmp_path / "left")
        for _ in range(200):
            dist.all_reduce(torch.ones(1), group=group)

    for status, output in run_ranks(body, tmp_path, 3)[1:]:
        assert status == 0
        assert output.count("\n") == output.count("no longer checked, since rank 0") == 1


@pytest.mark.parametrize("unchecked", [0, 1])
def test_a_rank_without_the_check_gets_the_other_one_warning(tmp_path, unchecked):
    ranks = run_ranks(lambda _: dist.all_reduce(torch.ones(1)), tmp_path, unchecked=[unchecked])
    assert [each.status for each in ranks] == [0, 0]
    assert ranks[1 - unchecked].output.count("the calls of rank 1 are not checked") == 1


def test_a_group_with_rollout_workers_leaves_the_job_alone(tmp_path):
    def body(rank):
        if rank == 0:  # As OpenRLHF makes it.
            store, name = dist.FileStore(str(tmp_path / "workers"), 1), "weights"
            helper = dist.distributed_c10d._new_process_group_helper
            group, _ = helper(1, 0, [], "gloo", store, name, timeout=timedelta(seconds=9))
            dist.distributed_c10d._world.pg_group_ranks[group] = {0: 0}
            dist.broadcast(torch.ones(2), 0, group=group)
        dist.all_reduce(torch.ones(1 + rank))

    first, _ = run_ranks(body, tmp_path)
    assert first.output.count("group 'weights' is not checked") == 1
    assert "the ranks disagree about collective #1\n" in first.output


def test_a_backend_that_cannot_be_checked_gets_one_warning(tmp_path):
    from torch.testing._internal.distributed.fake_pg import FakeStore

    def body(rank):
        dist.destroy_process_group()
        dist.init_process_group("fake", store=FakeStore(), rank=3, world_size=8)
        dist.all_reduce(torch.ones(1))

    ((status, output),) = run_ranks(body, tmp_path, 1)
    assert status == 0 and output.count("not checked, since the default group's backend") == 1
