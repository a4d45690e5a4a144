"""Two network namespaces as two machines. `.ci/launch` runs these tests in a namespace of their
own, so that nothing they start can reach a real network."""

import os
import shlex
import signal
import socket
import subprocess
from pathlib import Path

import pytest

ADDRESSES = {"node-a": ("10.7.0.1", "fd07::1"), "node-b": ("10.7.0.2", "fd07::2")}

# It stands in for ssh: options, a host, and words for that host's shell.
REMOTE_SHELL = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
host=$1
shift
exec ip netns exec "$host" unshare --uts sh -c \\
  "hostname $host; mount --bind {folder}/$host.hosts /etc/hosts; $*"
"""


def ip(words):
    subprocess.run(["ip", *words.split()], check=True)


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.shell = self.write("remote-shell", REMOTE_SHELL.format(folder=folder))
        self.shell.chmod(0o755)
        self.started = []

    def write(self, name, text):
        (self.folder / name).write_bytes(text.encode())
        return self.folder / name

    def set_names(self, host, names):
        lines = [f"{address} {name}\n" for name, address in names.items()]
        self.write(f"{host}.hosts", "127.0.0.1 localhost\n" + "".join(lines))

    def start(self, host, *command, **variables):
        process = subprocess.Popen(
            [self.shell, host, "exec " + shlex.join(map(str, command))],
            env={**os.environ, "LOCKSTEP_TIMEOUT": "60", **variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self.started.append(process)
        return process

    def finish(self, process, status=0):
        output = process.communicate(timeout=180)[0]
        assert process.returncode == status, output
        return output

    def run(self, host, *command, status=0, **variables):
        return self.finish(self.start(host, *command, **variables), status)

    def cut(self):
        ip("-n node-b link set wire down")

    def mend(self):
        ip("-n node-b link set wire up")


@pytest.fixture
def cluster(tmp_path):
    if [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))]:
        pytest.skip("run it through .ci/launch, which makes a private network")
    made = Cluster(tmp_path)
    for host in ADDRESSES:
        ip(f"netns add {host}")
    ip("link add wire netns node-a type veth peer name wire netns node-b")
    for host, (four, six) in ADDRESSES.items():
        ip(f"-n {host} address add {four}/24 dev wire")
        ip(f"-n {host} address add {six}/64 dev wire nodad")
        ip(f"-n {host} link set wire up")
        ip(f"-n {host} link set lo up")
        made.set_names(host, {name: both[0] for name, both in ADDRESSES.items()})
    yield made
    for process in made.started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        process.stdout.close()
    for host in ADDRESSES:
        ip(f"netns delete {host}")


def program(path):
    return Path(os.environ.get("LOCKSTEP_BUILD", "build")).resolve() / path


@pytest.fixture
def doctor():
    return program("examples/doctor/doctor")


@pytest.fixture
def worker():
    return program("tests/launch_worker")


@pytest.fixture
def rollouts():
    return program("tests/launch_rollouts")
