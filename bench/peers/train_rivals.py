"""The peers of the training layer. Each function runs on both ranks, and returns what to time."""

import importlib
import importlib.util
import itertools
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .copies import gpt2_small_shapes

Rivals = dict[str, Callable[[], object]]

SHAPES = gpt2_small_shapes()
SIZES = [math.prod(shape) for shape in SHAPES]
RATE = 1e-5


def pattern(count: int) -> Tensor:
    """As in train.cpp. Drawing would take longer than the runs."""
    return (1e-3 * (torch.arange(64) - 30)).repeat(count // 64)


def model_of(values: Tensor) -> list[Tensor]:
    return [part.view(shape) for part, shape in zip(values.split(SIZES), SHAPES, strict=True)]


def deepspeed_adam() -> Any:
    """Its extension, which is compiled on first use, or None."""
    if importlib.util.find_spec("deepspeed") is None:
        print("Skipped DeepSpeed: it needs `pip install deepspeed ninja`.", file=sys.stderr)
        return None
    os.environ["DS_ACCELERATOR"] = "cpu"
    os.environ["PATH"] += f":{Path(sys.executable).parent}"  # For ninja.
    built = importlib.import_module("deepspeed.ops.op_builder").CPUAdamBuilder().load(verbose=False)
    if built.adam_copy_supported():
        return built
    print("Skipped DeepSpeed: its fused step needs AVX-512 or NEON.", file=sys.stderr)
    return None


def adamw(_: Path) -> Rivals:
    """Each rank has half of every tensor, as f32 masters and gradients, and bf16 weights."""
    sizes = [size // 2 for size in SIZES]
    count = sum(sizes)
    masters = [torch.nn.Parameter(part) for part in pattern(count).split(sizes)]
    for master, gradient in zip(masters, pattern(count).split(sizes), strict=True):
        master.grad = gradient
    flat_weights = torch.zeros(count, dtype=torch.bfloat16)
    weights = flat_weights.split(sizes)
    optimizer = torch.optim.AdamW(masters, RATE, fused=True)

    @torch.no_grad()
    def fused() -> None:
        torch.nn.utils.clip_grad_norm_(masters, 1, foreach=True)
        optimizer.step()
        torch._foreach_copy_(weights, masters)  # type: ignore[arg-type]

    extension = deepspeed_adam()
    if extension is None:
        return {"PyTorch": fused}
    options = RATE, 0.9, 0.999, 1e-8, 0.01, True
    extension.create_adam(0, *options, False)
    arrays = pattern(count), pattern(count), torch.zeros(count), torch.zeros(count)
    steps = itertools.count(1)

    def deepspeed() -> None:
        factor = min(1, 1 / math.sqrt(torch.dot(arrays[1], arrays[1])))
        extension.adam_update_scaled_copy(0, next(steps), *options, *arrays, factor, flat_weights)

    fused()
    deepspeed()
    moment = optimizer.state[masters[0]]["exp_avg"]
    torch.testing.assert_close(arrays[2][:64], moment[:64], rtol=0.05, atol=0)
    torch.testing.assert_close(flat_weights[:64], masters[0][:64].bfloat16())
    return {"PyTorch": fused, "DeepSpeed": deepspeed}


class GivenGradients(torch.autograd.Function):
    """A backward pass that computes nothing. Autograd takes its tensors over without a copy."""

    @staticmethod
    def forward(ctx: Any, gradients: list[Tensor], *weights: Tensor) -> Tensor:
        ctx.gradients = gradients
        return torch.zeros(())

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> tuple[Tensor | None, ...]:
        return None, *(gradient.detach() for gradient in ctx.gradients)


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weights = torch.nn.ParameterList(model_of(pattern(sum(SIZES))))
        self.gradients = model_of(pattern(sum(SIZES)))

    def forward(self) -> Any:
        return GivenGradients.apply(self.gradients, *self.weights)


def step(_: Path) -> Rivals:
    from torch.distributed.optim import ZeroRedundancyOptimizer

    model = torch.nn.parallel.DistributedDataParallel(
        Model(), init_sync=False, gradient_as_bucket_view=True
    )
    optimizer = ZeroRedundancyOptimizer(
        model.parameters(), torch.optim.AdamW, parameters_as_bucket_view=True, lr=RATE, fused=True
    )

    def ddp() -> None:
        model().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1, foreach=True)
        optimizer.step()
        optimizer.zero_grad()

    ddp()  # DDP rebuilds its buckets after its first step.
    return {"DDP": ddp}


def checkpoint(folder: Path) -> Rivals:
    from torch.distributed.checkpoint.state_dict_saver import save
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import DTensor, Shard

    save_file = importlib.import_module("safetensors.torch").save_file
    is_writer = dist.get_rank() == 0
    weights = {str(i): pattern(size) for i, size in enumerate(SIZES)}
    sizes = {f"{kind}/{i}": size for kind in ("avg", "avg_sq") for i, size in enumerate(SIZES)}
    whole = {name: pattern(size) for name, size in sizes.items() if is_writer}
    mesh = init_device_mesh("cpu", (2,))
    halves = {
        name: DTensor.from_local(pattern(size // 2), mesh, [Shard(0)])
        for name, size in sizes.items()
    }

    def safetensors(syncs: bool) -> None:
        for name, tensors in {"model": weights, "state": whole}.items() if is_writer else ():
            save_file(tensors, folder / name)
            if syncs:
                with (folder / name).open("rb") as file:
                    os.fsync(file.fileno())

    return {
        "safetensors, synced": lambda: safetensors(True),
        "safetensors": lambda: safetensors(False),
        "DCP": lambda: save(weights | halves, checkpoint_id=folder),
    }
