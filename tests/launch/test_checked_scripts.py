"""LOCKSTEP_CHECK under PyTorch's launchers, on one machine and on two."""

import importlib.util
import os
import sys

import pytest

pytestmark = pytest.mark.skipif(
    "LOCKSTEP_LARGE_TESTS" not in os.environ, reason="`.ci/full checked_scripts` runs it"
)

CHECKED = {"LOCKSTEP_CHECK": "1", "GLOO_SOCKET_IFNAME": "wire", "OMP_NUM_THREADS": "1"}
TORCHRUN = sys.executable, "-m", "torch.distributed.run"

UNEVEN = """import os, time, torch, torch.distributed as dist
attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
store, rank, size = next(dist.rendezvous("env://"))
# Gloo would take its addresses from the last attempt, so those are kept apart.
dist.distributed_c10d._world.group_count = 10 * int(attempt)
dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
for step in range(3):
    dist.all_reduce(torch.ones(4))
if rank == 1 and int(attempt) < 2:
    dist.barrier()
else:
    dist.all_reduce(torch.ones(4))
print(f"attempt {attempt} ended")
"""

SPAWN = """import torch, torch.distributed as dist
def train(rank):
    dist.init_process_group("gloo", "tcp://127.0.0.1:29500", rank=rank, world_size=2)
    dist.all_reduce(torch.ones(4 + rank))
if __name__ == "__main__":
    torch.multiprocessing.spawn(train, nprocs=2)
"""

ACCELERATE = """import torch
from accelerate import Accelerator
accelerator = Accelerator(cpu=True)
with accelerator.main_process_first():
    model = torch.nn.Linear(2, 2)
accelerator.backward(accelerator.prepare(model)(torch.ones(2)).sum())
accelerator.gather(accelerator.pad_across_processes(torch.ones(1 + accelerator.process_index)))
accelerator.gather(torch.ones(1 + accelerator.process_index))
"""

DEEPSPEED = """import deepspeed, torch
deepspeed.init_distributed("gloo")
model = torch.nn.Linear(4, 4)
config = {"train_micro_batch_size_per_gpu": 1, "zero_allow_untested_optimizer": True,
          "zero_optimization": {"stage": 2, "reduce_bucket_size": 100}}
optimizer = torch.optim.SGD(model.parameters(), 0.1)
engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
for step in range(2 + engine.global_rank):
    engine.backward(engine(torch.ones(1, 4)).sum())
    engine.step()
torch.distributed.barrier()
"""


def messages(output):
    return output.count("lockstep::check: the ranks disagree")


def names_both_calls(output):
    return "rank 0: all_reduce(f32 [4], sum) at train.py:12" in output and (
        "rank 1: barrier() at train.py:10" in output
    )


def test_each_restart_of_torchrun_is_checked(cluster):
    script = cluster.write("train.py", UNEVEN)
    launch = "--nproc-per-node", 2, "--max-restarts", 2, "--master-addr", "127.0.0.1"
    output = cluster.run("node-a", *TORCHRUN, *launch, script, **CHECKED)
    assert messages(output) == output.count("lockstep::check") == 4, output
    assert names_both_calls(output) and output.count("attempt 2 ended") == 2


@pytest.mark.parametrize("store_host", ["node-a", "node-b"])
def test_two_machines(cluster, store_host):
    """They share no memory. With the store on the second, rank 0 must say where it is itself."""
    script = cluster.write("train.py", UNEVEN)
    keeps_store = "import torch, time; s = torch.distributed.TCPStore('::', 29500, None, True)\n"
    cluster.start(store_host, sys.executable, "-c", keeps_store + "time.sleep(200)")
    job = {"MASTER_ADDR": store_host, "MASTER_PORT": "29500", "WORLD_SIZE": "2", **CHECKED}
    job["TORCHELASTIC_USE_AGENT_STORE"] = "True"
    command = "sh", "-c", f"mount -t tmpfs shm /dev/shm && exec {sys.executable} {script}"
    ranks = [
        cluster.start(host, "unshare", "--mount", *command, RANK=str(rank), **job)
        for rank, host in enumerate(["node-a", "node-b"])
    ]
    for process in ranks:
        output = cluster.finish(process, 1)
        assert messages(output) == 1 and names_both_calls(output), output


def test_mp_spawn(cluster):
    script = cluster.write("train.py", SPAWN)
    output = cluster.run("node-a", sys.executable, script, status=1, **CHECKED)
    assert messages(output) >= 2 and "rank 1: all_reduce(f32 [5], sum) at train.py:4\n" in output


def test_accelerate_launch(cluster):
    pytest.importorskip("accelerate")
    script = cluster.write("train.py", ACCELERATE)
    # Its launcher starts several processes only "for GPUs", and the script then asks for the CPU.
    launch = "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", 2
    output = cluster.run("node-a", sys.executable, *launch, script, status=1, **CHECKED)
    assert messages(output) == output.count("lockstep::check") == 2, output
    assert "(f32 [2]) at train.py:8 (Accelerator.gather)" in output, output


def test_deepspeed(cluster):
    if importlib.util.find_spec("deepspeed") is None:
        pytest.skip("needs DeepSpeed")
    script = cluster.write("train.py", DEEPSPEED)
    hostfile = cluster.write("hostfile", "node-a slots=2\n")
    launch = "-m", "deepspeed.launcher.runner", "--hostfile", hostfile, "--master_addr=node-a"
    launch += ("--no_ssh_check",)
    variables = {"DS_ACCELERATOR": "cpu", **CHECKED}
    output = cluster.run("node-a", sys.executable, *launch, script, status=1, **variables)
    assert output.count("lockstep::check") == 2, output
    assert "rank 0: barrier() at train.py:11" in output
    assert "at train.py:9 (DeepSpeedEngine.backward)" in output
