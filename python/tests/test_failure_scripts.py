"""The scripts of examples/failures/pytorch print what their page says."""

import os
import re
import runpy
import socket
import sys
from pathlib import Path

import pytest
import torch.distributed as dist

from checked_ranks import run_ranks

FOLDER = Path(__file__).parents[2] / "examples" / "failures" / "pytorch"


def plain(text):
    """Without wrapping, the port, and the lines of this test."""
    text = re.sub(r", from (test_failure_scripts|checked_ranks)\.py:\d+", "", text)
    return " ".join(re.sub(r"127\.0\.0\.1:\d+", "", text).split())


@pytest.mark.parametrize(
    ("command", "ranks", "block", "status"),
    [
        ("uneven_ranks.py", 2, 1, 1),
        ("port_in_use.py", 1, 3, 1),
        ("short_critic.py", 1, 5, 1),
        ("bf16_buffers.py", 2, 6, 0),
        ("bf16_buffers.py --lockstep", 2, 7, 0),
    ],
)
def test_a_script(tmp_path, command, ranks, block, status):
    def body(rank):
        dist.destroy_process_group()
        os.environ.update(RANK=str(rank), WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT=port)
        sys.argv = command.split()
        runpy.run_path(str(FOLDER / sys.argv[0]), run_name="__main__")

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    first = run_ranks(body, tmp_path, ranks)[0]
    quoted = re.findall(r"```text\n(.*?)```", (FOLDER / "README.md").read_text(), re.DOTALL)[block]
    assert first.status == status and plain(quoted) in plain(first.output), first.output
