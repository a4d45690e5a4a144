import copy

import pytest
import torch

import lockstep_torch as ls
from reference import close


@pytest.mark.parametrize(
    ("op", "reduce"),
    [("sum", torch.sum), ("mean", torch.mean), ("min", torch.amin), ("max", torch.amax)],
)
def test_all_reduce_writes_through_a_strided_view(two_ranks, op, reduce):
    both = torch.randn(2, 3, 6)

    def body(comm):
        ours = both[comm.rank].clone()
        ls.all_reduce(comm, ours[:, ::2].T, op=op)
        close(ours[:, ::2], reduce(both.double(), 0)[:, ::2])
        assert torch.equal(ours[:, 1::2], both[comm.rank, :, 1::2])

    two_ranks(body)


@pytest.mark.parametrize("bucket_bytes", [16, 1 << 20])
def test_buffers_of_any_dtype_length_and_address(two_ranks, bucket_bytes):
    def body(comm):
        dtypes = [torch.bfloat16, torch.float16, torch.float64, torch.int8, torch.int32]
        buffers = [torch.full((2 * i + 1,), 2 + 2 * comm.rank).to(t) for i, t in enumerate(dtypes)]
        misaligned = torch.frombuffer(bytearray(13), dtype=torch.float32, offset=1)
        buffers += [misaligned.fill_(2 + 2 * comm.rank), torch.zeros(0, 3)]
        step_count = torch.tensor(16777217)
        tied = [buffers[0], misaligned]
        ls.all_reduce_coalesced(comm, iter(buffers + tied), bucket_bytes=bucket_bytes)
        ls.all_reduce_coalesced(comm, [step_count], op="mean")
        assert all((each == 6).all() for each in buffers)
        assert step_count == 16777217

    two_ranks(body)


@pytest.mark.parametrize("split", [0, 2])
@pytest.mark.usefixtures("backward_after_fork")
def test_summed_gradients_are_the_whole_batchs(two_ranks, split):
    model = torch.nn.ModuleList(torch.nn.Linear(3, 3) for _ in range(3))
    model[1].weight = model[0].weight
    model[1].bias.requires_grad_(False)
    inputs, exact = torch.randn(5, 3), copy.deepcopy(model).double()
    exact[1](exact[0](inputs.double())).mean().backward()

    def body(comm):
        rows = (inputs[split:] if comm.rank else inputs[:split]).unbind()
        count = ls.count_tokens(comm, [torch.ones(1, 3) for _ in rows])
        for row in rows:
            ls.aggregate_loss(model[1](model[0](row[None])), mask=None, normalizer=count).backward()
        ls.all_reduce_gradients(comm, model.parameters())
        close(model[0].weight.grad, exact[0].weight.grad)
        close(model[0].bias.grad, exact[0].bias.grad)
        assert model[1].bias.grad is None
        assert model[2].weight.grad is None

    two_ranks(body)


def test_broadcast_and_gathers(two_ranks):
    def body(comm):
        weight = torch.nn.Parameter(torch.full((2,), comm.rank + 1.0))
        assert ls.all_gather(comm, weight).tolist() == [[1, 1], [2, 2]]
        ls.broadcast(comm, weight, root=1)
        assert weight.tolist() == [2, 2]
        for counts in [(1, 3), (0, 2), (0, 0)]:
            rows = [torch.arange(2 * count).view(count, 2) + count for count in counts]
            gathered = ls.gather_rows(comm, rows[comm.rank])
            assert [each.tolist() for each in gathered] == [each.tolist() for each in rows]

    two_ranks(body)


@pytest.mark.parametrize(
    "overwrite", [ls.all_reduce, lambda comm, tensor: ls.all_reduce_coalesced(comm, [tensor])]
)
def test_autograd_notices_an_overwritten_tensor(overwrite):
    weight = torch.nn.Parameter(torch.ones(2))
    loss = weight.square().sum()
    overwrite(ls.LOCAL, weight)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(ls.ArgumentError, match="not differentiable"):
        overwrite(ls.LOCAL, weight * 2)


def test_inference_tensors(two_ranks):
    @torch.inference_mode()
    def body(comm):
        values = ls.whiten(comm, torch.tensor([[float(comm.rank)]]), mask=None)
        ls.all_reduce(comm, values, op="max")
        assert values.item() == pytest.approx(0.5**0.5)

    two_ranks(body)
