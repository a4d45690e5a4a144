"""The math under DDP, FSDP2 and tensor parallelism on two ranks, against one process's gradient."""

import copy

import pytest
import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

import lockstep_torch as ls
from gloo_ranks import run_cases
from reference import close, ragged_mask

try:
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import Partial, Shard
except ImportError:
    from torch.distributed._tensor import Shard

    fully_shard = None

pytestmark = pytest.mark.usefixtures("backward_after_fork")
needs_fsdp2 = pytest.mark.skipif(fully_shard is None, reason="needs FSDP2, from torch 2.6")
VOCAB = 10


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(3, 4), nn.Linear(4, VOCAB, bias=False)

    def forward(self, inputs, tokens=None):
        """The hidden states, or the log-probs of `tokens`."""
        hidden = self.body(inputs).tanh()
        return hidden if tokens is None else ls.linear_logprobs(hidden, self.head.weight, tokens)[0]


class Batch:
    """A batch, and the loss and gradients that plain PyTorch gives for all of it."""

    def __init__(self):
        self.inputs, self.tokens = torch.randn(4, 7, 3), torch.randint(VOCAB, (4, 7))
        self.mask, self.advantages, self.model = ragged_mask() != 0, torch.randn(4, 1), Model()
        self.whole = copy.deepcopy(self.model).double()
        logprobs = self.whole.head(self.whole(self.inputs.double())).log_softmax(2)
        chosen = logprobs.gather(2, self.tokens[..., None])[..., 0]
        self.loss = (-self.advantages * (chosen - chosen.detach()).exp())[self.mask].mean()
        self.loss.backward()

    def check(self, comm, logprobs, rows=slice(None)):
        stats = ls.PolicyStats()
        ls.policy_loss(
            logprobs,
            old_logprobs=logprobs.detach(),
            advantages=self.advantages[rows],
            mask=self.mask[rows],
            normalizer=ls.count_tokens(comm, self.mask[rows]),
            grad_scale=1 if comm is ls.LOCAL else comm.size(),
            stats=stats,
        ).backward()
        assert ls.reduce_stats(comm, stats).loss == pytest.approx(self.loss.item(), abs=1e-6)
        for ours, theirs in zip(self.model.parameters(), self.whole.parameters(), strict=True):
            is_sharded = hasattr(ours.grad, "full_tensor")
            close(ours.grad.full_tensor() if is_sharded else ours.grad, theirs.grad)


def on_two_ranks(body, folder):
    """Runs `body(batch, group, mesh, rows)`, where `rows` is the rank's uneven share."""

    def case(group):
        body(Batch(), group, init_device_mesh("cpu", (2,)), [slice(1), slice(1, 4)][group.rank()])

    outcome = run_cases([case], 2, folder)["case"]
    assert not outcome, outcome


@pytest.mark.parametrize("wrapper", ["ddp", pytest.param("fsdp2", marks=needs_fsdp2)])
def test_grad_scale_undoes_the_average(tmp_path, wrapper):
    def body(batch, comm, mesh, rows):
        if wrapper == "ddp":
            model = nn.parallel.DistributedDataParallel(batch.model)
        else:
            model = fully_shard(batch.model, mesh=mesh, reshard_after_forward=True)
        batch.check(comm, model(batch.inputs[rows], batch.tokens[rows]), rows)

    on_two_ranks(body, tmp_path)


@needs_fsdp2
def test_the_advice_for_a_head_that_fsdp2_has_sharded(tmp_path):
    def body(batch, comm, mesh, rows):
        weight = fully_shard(batch.model.head, mesh=mesh).weight
        hidden = fully_shard(batch.model, mesh=mesh)(batch.inputs[rows])
        advice = r'weight is of type DTensor; .*grad_placements=\[Partial\("avg"\)\] \* mesh.ndim'
        for call in ls.linear_logprobs, torch.compile(ls.linear_logprobs, backend="eager"):
            with pytest.raises(ls.ArgumentError, match=advice):
                call(hidden, weight, batch.tokens[rows])
        whole = weight.full_tensor(grad_placements=[Partial("avg")] * mesh.ndim)
        batch.check(comm, ls.linear_logprobs(hidden, whole, batch.tokens[rows])[0], rows)

    on_two_ranks(body, tmp_path)


@pytest.mark.parametrize("way", ["whole logits", "local logits", "whole weight", "local weight"])
def test_the_advice_for_a_tensor_parallel_head(tmp_path, way):
    def body(batch, comm, mesh, _):
        style = ColwiseParallel(output_layouts=Shard(-1), use_local_output=False)
        head, tokens = parallelize_module(batch.model.head, mesh, style), batch.tokens
        hidden = batch.model(batch.inputs)
        logits, shard = head(hidden), ls.VocabShard(comm, comm.rank() * VOCAB // 2, VOCAB)
        with pytest.raises(ls.ArgumentError, match=r"full_tensor\(\), .*to_local\(\) together"):
            ls.token_logprobs(logits, tokens)
        if way == "whole logits":
            scores = ls.token_logprobs_and_entropy(logits.full_tensor(), tokens)
        elif way == "local logits":
            scores = ls.sharded_logprobs(logits.to_local(), tokens, shard=shard)
        elif way == "whole weight":
            scores = ls.linear_logprobs(hidden, head.weight.full_tensor(), tokens)
        else:
            scores = ls.linear_logprobs(hidden, head.weight.to_local(), tokens, shard=shard)
        batch.check(ls.LOCAL, scores[0])

    on_two_ranks(body, tmp_path)
