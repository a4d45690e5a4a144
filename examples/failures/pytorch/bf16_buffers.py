"""The ranks average a model's bf16 buffers in one call. With --lockstep, that call is changed."""

import sys

import torch
import torch.distributed as dist
from torch import Tensor


def all_reduce_flattened(tensors: list[Tensor]) -> None:
    flat = torch.cat([each.flatten() for each in tensors])
    dist.all_reduce(flat)
    for each, part in zip(tensors, flat.split([each.numel() for each in tensors]), strict=True):
        each.copy_(part.view_as(each) / dist.get_world_size())


dist.init_process_group("gloo")
buffers = [torch.full((size,), dist.get_rank() + 1, dtype=torch.bfloat16) for size in (3, 64, 130)]
with torch.profiler.profile(record_shapes=True) as calls:
    if "--lockstep" in sys.argv:
        import lockstep_torch

        assert dist.group.WORLD is not None
        lockstep_torch.all_reduce_coalesced(dist.group.WORLD, buffers, op="mean")
    else:
        all_reduce_flattened(buffers)
if dist.get_rank() == 0:
    (sent,) = [each for each in calls.events() or [] if each.name == "gloo:all_reduce"]
    size = 2 * sent.input_shapes[0][0]
    print(f"the mean is {buffers[0][0]}, and the backend got {size} bytes: {size / 16} x 16")
dist.destroy_process_group()
