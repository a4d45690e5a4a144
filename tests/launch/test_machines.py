"""Jobs on two machines, started by hand."""

import itertools
import re
import sys

import pytest

STRAY = """
import itertools, socket, time
for words in itertools.cycle([b"GET / HTTP/1.1\\r\\n\\r\\n", b"\\xff" * 64, b"lock", b""]):
    try:
        with socket.create_connection(("node-a", 7000), timeout=0.05) as line:
            line.sendall(words)
            print(line.recv(100), flush=True)
    except OSError:
        pass
    time.sleep(0.01)
"""


def start_doctors(cluster, doctor, **variables):
    hostfile = cluster.write("hostfile", "node-a slots=1\nnode-b slots=1\n")
    return [
        cluster.start(host, doctor, "--hostfile", hostfile, "--rank", rank, **variables)
        for rank, host in enumerate(["node-a", "node-b"])
    ]


def test_a_job_survives_a_stray_client_and_names_the_machine_that_is_cut_off(cluster, worker):
    hostfile = cluster.write("hostfile", "\ufeffnode-a slots=2\r\nNODE-B\tslots = 2 # new\r\n")
    stray = cluster.start("node-b", sys.executable, "-c", STRAY)

    def start(rank):
        host = "node-a" if rank < 2 else "node-b"
        return cluster.start(
            host, worker, hostfile, rank, LOCKSTEP_PORT="7000", LOCKSTEP_TIMEOUT="8"
        )

    ranks = {rank: start(rank) for rank in (3, 0, 2)}
    assert "a lockstep rendezvous" in stray.stdout.readline()
    ranks[1] = start(1)
    for step in range(1, 51):
        for process in ranks.values():
            assert process.stdout.readline() == f"step {step} sum {10 * step}\n"
    assert stray.poll() is None

    cluster.cut()
    for rank, process in ranks.items():
        report = process.stdout.read()
        assert process.wait() == 1
        lost = "node-b (10.7.0.2), with ranks 2-3," if rank < 2 else "node-a (node-a), with rank 0,"
        assert f"machine {lost} went silent" in report


@pytest.mark.parametrize("master", ["10.7.0.1", "fd07::1", "[fd07::1]", "node-a"])
def test_the_master_is_an_address_or_a_name(cluster, doctor, master):
    first, second = start_doctors(cluster, doctor, MASTER_ADDR=master)
    assert "the control link between 2 machines" in cluster.finish(first)
    assert cluster.finish(second) == ""


def test_rank_0_alone_may_be_told_localhost(cluster, doctor):
    job = {"WORLD_SIZE": "2", "MASTER_PORT": "23456"}
    first = cluster.start("node-a", doctor, RANK="0", MASTER_ADDR="localhost", **job)
    cluster.run("node-b", doctor, RANK="1", MASTER_ADDR="node-a", **job)
    assert "the control link between 2 machines" in cluster.finish(first)


@pytest.mark.parametrize(
    ("gpu", "status", "said"), [("0", 0, "twin#2"), ("GPU-ab", 1, "both use GPU GPU-ab of twin")]
)
def test_containers_of_one_name_each_number_their_own_gpus(cluster, doctor, gpu, status, said):
    job = {"WORLD_SIZE": "2", "MASTER_ADDR": "10.7.0.1", "MASTER_PORT": "1"}
    job |= {"LOCAL_WORLD_SIZE": "1", "CUDA_VISIBLE_DEVICES": gpu}
    ranks = [
        cluster.start(host, "sh", "-c", f"hostname twin && exec {doctor}", RANK=str(rank), **job)
        for rank, host in enumerate(["node-a", "node-b"])
    ]
    assert said in "".join(cluster.finish(rank, status) for rank in ranks)


def test_debians_loopback_name_on_the_master_alone_does_no_harm(cluster, doctor):
    cluster.set_names("node-a", {"node-a": "127.0.1.1"})
    assert "all-reduce: right" in cluster.finish(start_doctors(cluster, doctor)[0])


def test_a_name_that_resolves_to_loopback_everywhere_is_diagnosed(cluster, doctor):
    for host in ("node-a", "node-b"):
        cluster.set_names(host, {"node-a": "127.0.1.1"})
    first, second = start_doctors(cluster, doctor, LOCKSTEP_TIMEOUT="1")
    assert re.search("rank 1 of 2 did not join.*resolves to loopback", cluster.finish(first, 1))
    assert re.search(r"node-a \(127.0.1.1\).*loopback on node-b", cluster.finish(second, 1))


@pytest.mark.parametrize(
    ("master", "said"),
    [("nowhere", "which does not resolve on node-"), ("node-b", "Connection refused")],
)
def test_a_wrong_master_is_diagnosed(cluster, doctor, master, said):
    first, second = start_doctors(cluster, doctor, MASTER_ADDR=master, LOCKSTEP_TIMEOUT="1")
    assert re.search(f"did not find itself at MASTER_ADDR.*{said}", cluster.finish(first, 1))
    assert re.search(f"rank 0 of 2 did not join.*{said}", cluster.finish(second, 1))


def test_a_real_web_server_at_the_port_is_quoted(cluster, doctor):
    server = cluster.start(
        "node-a", sys.executable, "-u", "-m", "http.server", "7000", "-d", cluster.folder
    )
    assert "Serving HTTP" in server.stdout.readline()
    first, second = start_doctors(cluster, doctor, LOCKSTEP_PORT="7000")
    assert re.search("(?s)cannot listen on port 7000.*(DOCTYPE|HTTP/)", cluster.finish(first, 1))
    assert re.search('some other server: it sent "(<!DOCTYPE|HTTP/)', cluster.finish(second, 1))


def test_a_real_store_client_at_the_port_fails_and_the_job_does_not(cluster, doctor):
    hostfile = cluster.write("hostfile", "node-a:1\nnode-b:1\n")
    join = [doctor, "--hostfile", hostfile, "--rank"]
    first = cluster.start("node-a", *join, 0, LOCKSTEP_PORT="7000", LOCKSTEP_TIMEOUT="120")
    client = (
        "import datetime, torch.distributed as d;"
        "d.TCPStore('node-a', 7000, timeout=datetime.timedelta(seconds=1))"
    )
    assert "Ping failed" in cluster.run("node-b", sys.executable, "-c", client, status=1)
    cluster.run("node-b", *join, 1, LOCKSTEP_PORT="7000")
    assert "No problem found" in cluster.finish(first)


def read_until(process, *patterns):
    """Reads until each pattern has begun a line, in any order."""
    missing = set(patterns)
    for line in itertools.islice(process.stdout, 2000):
        assert "was wrong" not in line
        missing = {each for each in missing if not re.match(each, line)}
        if not missing:
            return
    pytest.fail(f"it never said {missing}")


def test_a_rollout_worker_is_cut_off_and_returns_while_the_others_carry_on(cluster, rollouts):
    token = {"LOCKSTEP_TOKEN": "secret"}
    far = cluster.start("node-b", rollouts, "node-a", 7000, 1, **token)
    near = cluster.start("node-a", rollouts, "node-a", 7000, 0, **token)
    cluster.start("node-b", sys.executable, "-c", STRAY)
    trainer = cluster.start("node-a", rollouts, "node-a", 7000, **token)
    read_until(trainer, "0 has it by shared memory", "1 has it by TCP", "0 answered", "1 answered")

    cluster.cut()
    loss = r"1 lost: its machine, node-b \(10.7.0.2\), went silent"
    read_until(trainer, loss)
    read_until(near, loss)
    read_until(far, "1 lost: machine node-a .* went silent")
    read_until(trainer, "0 answered")
    cluster.mend()
    read_until(trainer, "1 answered")


def test_a_pool_at_a_loopback_address_is_closed_to_other_machines(cluster, rollouts):
    trainer = cluster.start("node-a", rollouts, "localhost", 7000)
    cluster.start("node-a", rollouts, "localhost", 7000, 0)
    read_until(trainer, "0 answered")
    call = "import socket; socket.create_connection(('node-a', 7000))"
    assert "Connection refused" in cluster.run("node-b", sys.executable, "-c", call, status=1)
