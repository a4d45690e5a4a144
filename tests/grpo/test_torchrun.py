"""torchrun restarts the job, which resumes from its checkpoint."""

import sys
from pathlib import Path

from conftest import Finished
from jobs import Job, numbers, weights
from launch.conftest import Cluster, cluster  # noqa: F401

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--no-python", "--max-restarts=3"]


def test_a_killed_rank_is_restarted(
    cluster: Cluster,  # noqa: F811
    script: list[object],
    alone: Finished,
    tmp_path: Path,
) -> None:
    # Each rank notes its id, which stays the same through the script. torchrun halves dollars.
    rank = [
        "sh",
        "-c",
        f'echo $$$$ >{tmp_path}/rank-$RANK && exec "$@"',
        "sh",
        *script,
        "--out=out",
    ]
    job = Job(cluster.start("node-a", *TORCHRUN, "--standalone", "--nproc-per-node=2", *rank))
    job.read_until("saved step 2")
    cluster.run("node-a", "sh", "-c", f"kill -KILL $(cat {tmp_path}/rank-1)")
    assert job.finish() == 0, job.output
    assert len(numbers(r"resumed from step (\d+)", job.output)) == 1
    assert weights(tmp_path / "out") == weights(alone.out)


def test_the_job_goes_on_without_a_machine_that_is_lost(
    cluster: Cluster,  # noqa: F811
    direct: list[str],
    alone: Finished,
    tmp_path: Path,
) -> None:
    options = ["--nnodes=1:2", "--rdzv-backend=c10d", "--rdzv-endpoint=node-a:29400", "--rdzv-id=7"]
    options += ["--rdzv-conf=last_call_timeout=1,keep_alive_interval=1,keep_alive_max_attempt=4"]
    variables = {"LOCKSTEP_TIMEOUT": "10", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    # node-a's ranks do not start alone until node-b has been there.
    wait = f'[ $WORLD_SIZE = 3 ] || [ -e {tmp_path}/cut ] || exec sleep 600; exec "$@"'
    rank = ["sh", "-c", wait, "sh", *direct, "--out", tmp_path / "out"]
    kept, lost = (
        Job(cluster.start(host, *TORCHRUN, *options, count, *rank, **variables))
        for host, count in [("node-a", "--nproc-per-node=2"), ("node-b", "--nproc-per-node=1")]
    )
    kept.read_until("saved step 2")
    cluster.cut()
    (tmp_path / "cut").touch()
    assert kept.finish() == 0, kept.output
    assert numbers(r"GRPO on (\d+) CPU ranks.*", kept.output)[0] == 3
    assert numbers(r"GRPO on (\d+) CPU ranks.*", kept.output)[-1] == 2
    assert "machine node-b (10.7.0.2), with rank 2, went silent" in kept.output
    assert numbers(r"resumed from step (\d+)", kept.output)[-1] >= 2
    assert weights(tmp_path / "out") == weights(alone.out)
    lost.process.terminate()  # torchrun's ranks have sessions of their own, and it ends them.
