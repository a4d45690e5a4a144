"""The doctor under the real launchers, on one machine and on two."""

import importlib.util
import re
import shutil
import sys

import pytest

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--no-python"]
# Open MPI 5 comes with prterun. Debian's mpirun can be MPICH's.
OPEN_MPI = "mpirun" if shutil.which("prterun") else "mpirun.openmpi"
MPIRUN = [OPEN_MPI, "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
HOSTS = ["node-a", "node-b"]
TWO_HERE = ["node-a 0 CPU", "node-a 1 CPU"]
ONE_AND_TWO = ["node-a 0 CPU", "node-b 0 CPU", "node-b 1 CPU"]


def needs(package):
    return pytest.mark.skipif(not importlib.util.find_spec(package), reason=f"no {package}")


def places(output):
    """Each rank's host, local rank and device, from the doctor's table."""
    rows = re.findall(r"^\d+ +(\S+) +(\d+) of \d+ +\d+ MiB +(.+)$", output, re.MULTILINE)
    return [" ".join(row) for row in rows]


def check(output, launcher, machines, expected):
    transport = "shared memory" if machines == 1 else "the control link between 2 machines"
    assert f"launcher: {launcher}\nranks: {len(expected)}\ntransport: {transport}" in output
    assert places(output) == expected
    assert "all-reduce: right\nNo problem found." in output


def test_alone(cluster, doctor):
    check(cluster.run("node-a", doctor), "none", 1, ["node-a 0 CPU"])


def test_torchrun_on_one_machine(cluster, doctor):
    output = cluster.run("node-a", *TORCHRUN, "--standalone", "--nproc-per-node=2", doctor)
    check(output, "torchrun", 1, TWO_HERE)


def test_torchrun_on_two_machines_meets_again_after_a_restart(cluster, doctor):
    # The first run's port is still in torchrun's store when the second looks there, too early.
    script = f"""
        [ $RANK != 0 ] || sleep 0.5
        {doctor} || exit
        mkdir {cluster.folder}/ran-$RANK 2>/dev/null || exit 0
        [ $RANK != 2 ] || {{ sleep 1; exit 1; }}
        sleep 60"""
    options = ["--nnodes=2", "--rdzv-backend=c10d", "--rdzv-endpoint=node-a:29400", "--rdzv-id=7"]
    options += ["--max-restarts=1", "--monitor-interval=0.1"]
    agents = [
        cluster.start(host, *TORCHRUN, *options, f"--nproc-per-node={ranks}", "sh", "-c", script)
        for host, ranks in zip(HOSTS, (1, 2), strict=True)
    ]
    runs = "".join(cluster.finish(agent) for agent in agents).split("launcher: ")[1:]
    assert len(runs) == 2
    for output in runs:
        check("launcher: " + output, "torchrun", 2, ONE_AND_TWO)


@pytest.mark.parametrize("master", ["node-a", "fd07::1"])
def test_torchruns_store_need_not_be_on_rank_0s_machine(cluster, doctor, master):
    # PyTorch 2.5 gives the rendezvous host as MASTER_ADDR.
    serve = (
        "import time, torch.distributed as d; store = d.TCPStore('localhost', 29400, 1, True);"
        "print('up', flush=True); time.sleep(180)"
    )
    store = cluster.start("node-a", sys.executable, "-c", serve)
    assert "up\n" in iter(store.stdout.readline, "")
    job = {"MASTER_ADDR": master, "MASTER_PORT": "29400", "TORCHELASTIC_USE_AGENT_STORE": "True"}
    job |= {"WORLD_SIZE": "2", "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"}
    ranks = [
        cluster.start(host, doctor, RANK=str(rank), TORCHELASTIC_RUN_ID="7", **job)
        for rank, host in enumerate(["node-b", "node-a"])
    ]
    check("".join(map(cluster.finish, ranks)), "torchrun", 2, ["node-b 0 CPU", "node-a 0 CPU"])


def test_pytorchs_own_store_can_start_beside_a_running_job(cluster, worker):
    hostfile = cluster.write("hostfile", "node-a:1\nnode-b:1\n")
    gloo = (
        "import torch, torch.distributed as d; d.init_process_group('gloo'); x = torch.ones(1);"
        "d.all_reduce(x); print('gloo', x.item()); d.destroy_process_group()"
    )
    job = {"MASTER_ADDR": "node-a", "MASTER_PORT": "29500", "WORLD_SIZE": "2"}
    ours = [cluster.start(host, worker, hostfile, rank, **job) for rank, host in enumerate(HOSTS)]
    assert ours[1].stdout.readline() == "step 1 sum 3\n"
    theirs = [
        cluster.start(host, sys.executable, "-c", gloo, RANK=str(rank), **job)
        for rank, host in enumerate(HOSTS)
    ]
    assert all("gloo 2.0" in cluster.finish(process) for process in theirs)
    assert all(process.poll() is None for process in ours)


def test_open_mpi(cluster, doctor):
    check(cluster.run("node-a", *MPIRUN, "-n", 2, doctor), "open_mpi", 1, TWO_HERE)
    hostfile = cluster.write("hostfile", "node-a slots=1\nnode-b slots=2\n")
    both = [*MPIRUN, "--hostfile", hostfile, "--mca", "plm_rsh_agent", cluster.shell]
    output = cluster.run(
        "node-a", *both, "-x", "MASTER_ADDR=node-a", doctor, "--hostfile", hostfile
    )
    check(output, "open_mpi", 2, ONE_AND_TWO)
    assert "mpirun -x MASTER_ADDR" in cluster.run("node-a", *both, doctor, status=1)


def test_mpich(cluster, doctor):
    check(cluster.run("node-a", "mpiexec.hydra", "-n", 2, doctor), "mpich", 1, TWO_HERE)
    hostfile = cluster.write("hostfile", "node-a:2\nnode-b\n")
    both = ["mpiexec.hydra", "-f", hostfile, "-launcher", "ssh", "-launcher-exec", cluster.shell]
    output = cluster.run(
        "node-a", *both, "-n", 4, doctor, "--hostfile", hostfile, MASTER_ADDR="node-a"
    )
    check(output, "mpich", 2, [*TWO_HERE, "node-b 0 CPU", "node-a 2 CPU"])


@pytest.mark.parametrize(
    ("launcher", "sign"),
    [
        (["mpiexec.hydra", "-pmi-port"], "PMI_ID"),
        (["prterun", "--allow-run-as-root"], "PMIX_RANK"),
    ],
)
def test_a_launcher_that_cannot_be_read_gives_no_world_of_one(cluster, doctor, launcher, sign):
    if not shutil.which(launcher[0]):
        pytest.skip(f"no {launcher[0]}")
    output = cluster.run("node-a", *launcher, "-n", 2, "sh", "-c", f"{doctor}; echo status $?")
    assert output.count(f"PROBLEM: lockstep::describe_world: {sign} is") == 2
    assert output.count("status 1") == 2


@needs("deepspeed")
def test_deepspeed(cluster, doctor):
    deepspeed = [sys.executable, "-m", "deepspeed.launcher.runner", "--no_python"]
    hostfile = cluster.write("hostfile", "node-a slots=4\nnode-b slots=4\n")
    deepspeed += ["-H", hostfile, "--master_addr=node-a", "--no_ssh_check"]
    output = cluster.run("node-a", *deepspeed, "--include=node-a:2,3", doctor)
    check(output, "deepspeed", 1, ["node-a 0 GPU 2", "node-a 1 GPU 3"])
    both = [*deepspeed, "--include=node-a:1@node-b:0,3"]
    nodes = [
        cluster.start(host, *both, "--no_ssh", f"--node_rank={node}", doctor)
        for node, host in enumerate(HOSTS)
    ]
    output = "".join(cluster.finish(node) for node in nodes)
    check(output, "deepspeed", 2, ["node-a 0 GPU 1", "node-b 1 GPU 3", "node-b 0 GPU 0"])


@needs("accelerate")
def test_accelerate(cluster, doctor):
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--no_python", "--multi_gpu"]
    output = cluster.run("node-a", *launch, "--num_processes=2", "--gpu_ids=4,5", doctor)
    check(output, "torchrun", 1, ["node-a 0 GPU 4", "node-a 1 GPU 5"])


def test_the_doctor_names_what_is_misconfigured(cluster, doctor):
    def problems(*command, **variables):
        output = cluster.run("node-a", *command, status=1, **variables)
        return "\n".join(re.findall("^PROBLEM: (.*)", output, re.MULTILINE))

    def ranks(count):
        return ["mpiexec.hydra", "-n", count, doctor]

    assert "ranks 0 and 1 both use GPU 5 of node-a" in problems(*ranks(2), CUDA_VISIBLE_DEVICES="5")
    assert "local rank 2 but sees 2 GPUs" in problems(*ranks(3), CUDA_VISIBLE_DEVICES="0,1")
    in_docker = ["sh", "-c", 'mount -t tmpfs -o size=64m shm /dev/shm && exec "$@"', "sh"]
    assert "64 MiB free" in problems(*in_docker, *ranks(2), CUDA_VISIBLE_DEVICES="0,1")
    hostfile = cluster.write("hostfile", "node-a:1\nnode-b:1\n")
    assert "rank 1 on node-b, but it runs on node-a" in problems(*ranks(2), "--hostfile", hostfile)
    assert "WORLD_SIZE is not set" in problems(doctor, RANK="1")
    assert "--rank is '1x'" in problems(doctor, "--rank=1x")
    assert "'--fast' is not a known option" in problems(doctor, "--fast")
