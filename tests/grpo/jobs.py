"""Starts examples/grpo, reads its output, and finds its processes."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/grpo"
PROGRAM = Path(os.environ.get("LOCKSTEP_BUILD", "build")).resolve() / "examples/grpo/grpo"
STEPS = 12
# A step's trace is over 10 KiB and a pipe holds 64, so a job stays within 7 steps of its reader.
# One that is killed after step 3 has therefore not finished, however slow the reader is.
FLAGS = [f"--steps={STEPS}", "--save-every=1", "--learning-rate=0.01", "--trace"]


def direct_command(model: Path, cache: Path) -> list[str]:
    """What the script `run` ends by executing."""
    prepared = subprocess.check_output([sys.executable, EXAMPLE / "prepare.py", model, cache])
    return [str(PROGRAM), "--prepared", os.fsdecode(prepared), *FLAGS]


def weights(out: Path) -> bytes:
    return (out / "model.safetensors").read_bytes()


def numbers(pattern: str, output: str) -> list[int]:
    return [int(number) for number in re.findall(f"^{pattern}$", output, re.MULTILINE)]


class Job:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process
        self.output = ""

    def read_until(self, start: str) -> None:
        assert self.process.stdout
        for line in self.process.stdout:
            self.output += line
            if line.startswith(start):
                return
        raise AssertionError(f"no line starts with {start!r} in:\n{self.output}")

    def processes(self) -> dict[int, str]:
        """The names of the live processes in the job's own session."""
        found = {}
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                name, _, rest = stat.read_text().partition("(")[2].rpartition(")")
                state, _, _, session = rest.split()[:4]
                if int(session) == self.process.pid and state not in "ZX":
                    found[int(stat.parent.name)] = name
        return found

    def kill(self, victim: str, how: signal.Signals = signal.SIGKILL) -> bool:
        """Signals the "script", the "group", or a process by its name, if that is there."""
        ids = {name: pid for pid, name in self.processes().items()}
        ids |= {"script": self.process.pid, "group": -self.process.pid}
        with contextlib.suppress(KeyError, ProcessLookupError):
            os.kill(ids[victim], how)
            return True
        return False

    def finish(self) -> int:
        """Reads the rest of the output, and checks that no process is left."""
        assert self.process.stdout
        self.output += self.process.stdout.read()
        status = self.process.wait()
        deadline = time.monotonic() + 60
        while left := self.processes():
            assert time.monotonic() < deadline, left
            time.sleep(0.01)
        return status


@contextlib.contextmanager
def started(*command: object) -> Iterator[Job]:
    with subprocess.Popen(
        [str(word) for word in command],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        job = Job(process)
        try:
            yield job
        finally:
            if process.poll() is None:
                job.kill("group")


def run(*command: object, status: int = 0) -> str:
    with started(*command) as job:
        assert job.finish() == status, job.output[-3000:]
        return job.output
