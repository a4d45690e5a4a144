"""How the check starts, in real interpreters and under real launchers."""

import contextlib
import os
import socket
import subprocess
import sys
import threading

import pytest
import torch
import torch.distributed as dist

import lockstep_torch as ls
from checked_ranks import run_ranks

needs_autoload = pytest.mark.skipif(torch.__version__ < "2.5", reason="it has no entry points")


def python(*arguments, check="1"):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"LOCKSTEP_CHECK": check, "GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=200,
    )


def test_without_the_variable_torch_loads_nothing_of_the_package():
    code = "import sys, torch; print('lockstep_torch' in sys.modules)"
    assert python("-c", code, check="").stdout == "False\n"


def test_a_value_that_means_nothing_is_refused(monkeypatch):
    monkeypatch.setenv("LOCKSTEP_CHECK", "ture")
    with pytest.raises(ls.ArgumentError, match="LOCKSTEP_CHECK is 'ture'; set it to 1, strict"):
        ls.install()


SPAWNED = """
import sys
import lockstep_torch  # Before torch, whose import then finds it half loaded.
import torch, torch.distributed as dist

def train(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    dist.barrier()
    if rank == 1:
        raise ValueError("no rollouts")
    dist.barrier()

if __name__ == "__main__":
    torch.multiprocessing.start_processes(train, (sys.argv[1],), 2, start_method="fork")
"""


@needs_autoload
def test_an_exception_under_torchs_multiprocessing(tmp_path):
    (tmp_path / "train.py").write_text(SPAWNED)
    ran = python(tmp_path / "train.py", tmp_path)
    assert ran.returncode == 1
    assert (
        "rank 1 failed\n  its reason: ValueError: no rollouts (raised at train.py:10)" in ran.stderr
    )


HEALTHY = """
import os, sys, torch, torch.distributed as dist
child = os.fork()
dist.init_process_group("gloo", f"file://{sys.argv[1]}/store", rank=int(not child), world_size=2)
dist.all_reduce(torch.ones(1), group=dist.new_group([0, 1]))
dist.barrier()
if child:
    print(os.waitpid(child, 0)[1], "lockstep_torch.check._groups" in sys.modules)
"""


@needs_autoload
def test_a_script_that_never_destroys_its_groups_ends_well(tmp_path):
    ran = python("-c", HEALTHY, tmp_path)
    assert (ran.returncode, ran.stdout) == (0, "0 True\n") and "lockstep" not in ran.stderr


@needs_autoload
def test_the_text_and_line_of_sys_exit_reach_the_others(tmp_path):
    script = HEALTHY.replace("dist.barrier()", "dist.barrier() if child else sys.exit('NaN loss')")
    assert "it called sys.exit('NaN loss') at <string>:6" in python("-c", script, tmp_path).stderr


@contextlib.contextmanager
def stranger(answer):
    """Listens on loopback, and answers what it hears by `answer(heard)`."""

    def serve():
        with contextlib.suppress(OSError):
            while True:
                lines.append(listener.accept()[0])
                lines[-1].sendall(answer(lines[-1].recv(100)))

    lines = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=serve)
        thread.start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)
        thread.join()
    for each in lines:
        each.close()


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize(
    ("answer", "quoted"),
    [
        (
            lambda heard: b"HTTP/1.1 400 Bad\r\n" * heard.endswith(b"\r\n\r\n"),
            r"HTTP/1.1 400 Bad\r",
        ),
        (lambda _: b"\xff" * 64, r"it said '\xff\xff"),
        (lambda heard: heard, r"it said '\x00\xce"),
    ],
)
def test_a_stranger_at_the_port_is_quoted(tmp_path, answer, quoted, rank):
    def body(_):
        dist.destroy_process_group()
        with stranger(answer) as port, pytest.raises(ls.LaunchError) as raised:
            os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
            dist.init_process_group("gloo", rank=rank, world_size=2)
        assert quoted in str(raised.value) and f"127.0.0.1:{port}" in str(raised.value)
        assert isinstance(raised.value, dist.DistNetworkError)

    ((status, output),) = run_ranks(body, tmp_path, 1)
    assert status == 0, output


@pytest.mark.parametrize("use_libuv", [True, False])
def test_a_real_store_is_not_disturbed(tmp_path, use_libuv):
    def body(_):
        server = dist.TCPStore("127.0.0.1", 0, None, True, use_libuv=use_libuv)
        keys = server.num_keys()
        dist.TCPStore("127.0.0.1", server.port).set("key", "value")
        assert (server.get("key"), server.num_keys()) == (b"value", keys + 1)

    ((status, output),) = run_ranks(body, tmp_path, 1)
    assert status == 0 and "lockstep" not in output and "[W" not in output, output
