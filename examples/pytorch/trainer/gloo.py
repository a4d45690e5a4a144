"""PyTorch's own process group, for what lockstep is compared with."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch.distributed as dist


@contextmanager
def gloo_group(timeout: float) -> Iterator[None]:
    """Joins torchrun's ranks over loopback, since they are all on this machine."""
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", timeout=timedelta(seconds=timeout))
    try:
        yield
    finally:
        dist.destroy_process_group()
