"""The step of docs/guide/pytorch.md runs as the page has it."""

import copy
import os
import re
import socket
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import reference
from checked_ranks import run_ranks

PAGE = Path(__file__).parents[2] / "docs" / "guide" / "pytorch.md"


class Bigrams(torch.nn.Embedding):
    def forward(self, ids):
        return SimpleNamespace(logits=super().forward(ids))


def test_the_step_gives_each_rank_the_gradient_of_the_whole_batch(tmp_path, backward_after_fork):
    step = re.search(r"## A step\n\n```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]
    model, ids, mask = Bigrams(9, 9), torch.randint(9, (7, 6)), torch.rand(7, 5) > 0.3
    rewards, values = torch.randn(2, 7, 5)
    old_logprobs = torch.full((7, 5), -2.5)
    batch = {"ids": ids, "mask": mask, "rewards": rewards, "values": values}
    batch["old_logprobs"] = old_logprobs

    alone = copy.deepcopy(model)
    advantages = reference.whiten(reference.gae(rewards, values, mask, 1, 0.95)[0], mask)
    logprobs = alone(ids[:, :-1]).logits.log_softmax(-1).gather(-1, ids[:, 1:, None])[..., 0]
    losses = reference.policy_losses(logprobs, old_logprobs, advantages, mask)
    reference.aggregate(losses, mask).backward()

    def body(rank):
        dist.destroy_process_group()
        os.environ.update(RANK=str(rank), WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT=port)
        names = {name: rows.chunk(2)[rank] for name, rows in batch.items()}
        names.update(torch=torch, DistributedDataParallel=DistributedDataParallel, model=model)
        exec(step, names | {"micro_batches": [slice(0, 2), slice(2, 4)]})
        reference.close(model.weight.grad, alone.weight.grad)

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    for status, output in run_ranks(body, tmp_path):
        assert status == 0, output
