"""Collectives under `torch.compile` and `make_fx`, on two ranks that `mp.spawn` starts."""

import inspect
import os

import pytest
import torch

import lockstep_torch as ls
from gloo_ranks import cases_in, run_cases
from lockstep_torch._ordered import ORDER

BACKEND = os.environ.get("LOCKSTEP_TEST_COMPILER", "aot_eager")  # Inductor takes a minute.


def step(comm, x, buffer):
    doubled = x * 2
    ls.all_reduce(comm, doubled[::2])
    ls.barrier(comm)
    ls.all_gather(comm, x)  # The other ranks need it, though this one does not.
    ls.broadcast(comm, buffer, root=1)
    return ls.all_gather(comm, doubled) + 1


def check_step(function, rank, length):
    buffer = torch.full((3,), float(rank))
    result = function(torch.full((length,), rank + 1.0), buffer)
    assert result.tolist() == [[[7, other][i % 2] for i in range(length)] for other in (3, 5)]
    assert buffer.tolist() == [1] * 3


def case_connect_sums_one_and_two(group):
    with ls.connect() as comm:
        value = torch.tensor(comm.rank + 1)
        ls.all_reduce(comm, value)
        assert value == 3


def case_a_compiled_rank_meets_an_eager_one(group):
    """A collective that was dropped, moved or given another line would be a mismatch."""
    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend=BACKEND)
    function = compiled if group.rank() else step
    with ls.connect() as connected:
        for comm in (group, connected):
            for length in (4, 5):
                check_step(
                    lambda *tensors, comm=comm: function(comm, *tensors), group.rank(), length
                )
        line = inspect.getsourcelines(step)[1] + 2
        assert f"test_traced_collectives.py:{line}" in connected.flight_record()[0]


def case_a_list_is_reduced_in_a_graph(group):
    model = torch.nn.BatchNorm1d(2)
    model.running_mean.fill_(group.rank())

    @torch.compile(fullgraph=torch.__version__ >= "2.5", backend=BACKEND)
    def synchronize(x):
        ls.all_reduce_coalesced(group, [model.running_mean, model.weight, model.running_mean])
        return x + model.running_mean

    assert synchronize(torch.ones(2)).tolist() == [2, 2]
    assert (model.running_mean.tolist(), model.weight.tolist()) == ([1, 1], [2, 2])


def case_the_backward_pass_repeats_no_collective(group):
    def loss(comm, x):
        total = x.detach().clone()
        ls.all_reduce(comm, total)
        return (x * total).sum()

    x = torch.full((2,), group.rank() + 1.0, requires_grad=True)
    with ls.connect() as comm:
        torch.compile(loss, fullgraph=True, backend=BACKEND)(comm, x).backward()
        assert (x.grad.tolist(), len(comm.flight_record())) == ([3, 3], 1)


def case_make_fx_records_the_collectives(group):
    from torch.fx.experimental.proxy_tensor import make_fx

    graph = make_fx(lambda x, buffer: step(group, x, buffer))(torch.zeros(4), torch.zeros(3))
    if torch.__version__ >= "2.6":  # Before that, this drops PyTorch's own in-place ops too.
        graph.graph.eliminate_dead_code()
        graph.recompile()
    check_step(graph, group.rank(), 4)
    with pytest.raises(ls.ArgumentError, match="gather_rows: the call is being traced"):
        make_fx(lambda x: ls.gather_rows(group, x))(torch.ones(2))
    with pytest.raises(ls.ArgumentError, match="detach what is written"):
        make_fx(lambda x: ls.broadcast(group, x * 2))(torch.ones(2, requires_grad=True))


def case_uneven_calls_break_the_graph(group):
    def joined(x):
        return torch.cat(ls.gather_rows(group, x * 2)) + ls.agree_on_steps(group, len(x))

    function = torch.compile(joined, backend=BACKEND)
    for rows in (1, 2):
        mine = torch.ones(rows if group.rank() == 0 else 1) * group.rank()
        assert function(mine).tolist() == [rows] * rows + [rows + 2]


def case_the_ops_pass_opcheck(group):
    common = ORDER, group.group_name, "train.py:1"
    samples = {
        "barrier": ("",),
        "all_reduce": (torch.ones(3), "sum", ""),
        "all_gather": (torch.ones(3), ""),
        "broadcast": (torch.full((3,), group.rank()), 1, ""),
    }
    if torch.__version__ >= "2.5":
        samples["all_reduce_coalesced"] = [torch.ones(3), torch.arange(2)], "sum", 0, ""
    for name, arguments in samples.items():
        torch.library.opcheck(getattr(torch.ops.lockstep, name).default, common + arguments)


CASES = cases_in(globals())


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    return run_cases(CASES, 2, tmp_path_factory.mktemp("ranks"), "spawn")


@pytest.mark.parametrize("case", [each.__name__ for each in CASES])
def test_on_two_ranks(outcomes, case):
    assert not outcomes[case], outcomes[case]
