"""Kills examples/grpo at random moments, and compares its bytes with an undisturbed run's.

soak.py trainers N   kills the script, a rank or the whole group, and restarts on other ranks
soak.py workers N    kills a run's rollout workers one by one, or all but one of them
"""

import collections
import random
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from jobs import STEPS, Job, direct_command, numbers, run, started, weights
from tiny_model import save_tiny_model


class Soak:
    def __init__(self, folder: Path) -> None:
        self.random = random.Random(1)
        self.out = folder / "out"
        save_tiny_model(folder / "model")
        # Without the trace, which would make the job wait for this script.
        words = direct_command(folder / "model", folder)
        self.command = [*(word for word in words if word != "--trace"), f"--out={self.out}"]
        began = time.monotonic()
        with started(*self.command, "--ranks=2") as job:
            job.read_until("GRPO on")
            self.start_seconds = time.monotonic() - began
            assert job.finish() == 0, job.output
        self.step_seconds = (time.monotonic() - began - self.start_seconds) / STEPS
        self.expected = weights(self.out)
        shutil.rmtree(self.out)
        self.runs = 0

    def compare(self) -> None:
        assert weights(self.out) == self.expected
        shutil.rmtree(self.out)
        self.runs += 1

    def wait(self, job: Job, steps: float, first: bool = True) -> None:
        """Until some moment of the start, or of the next `steps` after it."""
        if first and self.random.random() < 0.2:
            time.sleep(self.random.uniform(0.6, 1.1) * self.start_seconds)
        else:
            if "GRPO on" not in job.output:
                job.read_until("GRPO on")
            time.sleep(self.random.uniform(0, steps) * self.step_seconds)

    def kill_trainers(self) -> Iterator[str]:
        saved = 0
        while True:
            ranks = self.random.choice([1, 2, 3, 5])
            victim = self.random.choice(["script", "group", "rank"])
            name = f"grpo-rank-{self.random.randrange(ranks)}" if victim == "rank" else victim
            with started(*self.command, f"--ranks={ranks}") as job:
                self.wait(job, steps=4)
                if not job.kill(name):
                    job.kill(victim := "group")
                status = job.finish()
            assert status in (0, -9) or "killed by signal 9" in job.output, job.output
            if "\nstep " in job.output or "resumed" in job.output:
                [resumed] = numbers(r"resumed from step (\d+)", job.output) or [0]
                assert resumed - saved in (0, 1), job.output
            place = self.place(job.output, restarted=saved > 0)
            saved = max([saved, *numbers(r"(?:saved|resumed from) step (\d+)", job.output)])
            if status == 0:
                self.compare()
                saved = 0
            else:
                yield f"{victim}, {place}"

    @staticmethod
    def place(output: str, restarted: bool) -> str:
        """What rank 0 was doing when the job ended, by its last line."""
        starts = ("GRPO on", "step ", "saved step ", "The model")
        lines = [line for line in output.splitlines() if line.startswith(starts)]
        if not lines:
            return "while restarting" if restarted else "while starting"
        return {"st": "in a save", "Th": "at the end"}.get(lines[-1][:2], "in a step")

    def kill_workers(self) -> Iterator[str]:
        while True:
            workers = self.random.randint(1, 8)
            victims = self.random.sample(range(workers), workers - self.random.randint(0, 1))
            flags = [f"--ranks={self.random.choice([1, 2, 3])}", f"--rollout-workers={workers}"]
            with started(*self.command, *flags) as job:
                for victim in victims:
                    self.wait(job, steps=STEPS / len(victims), first=victim == victims[0])
                    job.kill(f"grpo-worker-{victim}")
                assert job.finish() == 0, job.output
            self.compare()
            counts = numbers(r"worker \d+: (\d+) rollouts", job.output)
            assert len(counts) == workers, job.output
            assert len(victims) == workers or sum(counts) == STEPS * 48, job.output
            # A kill counts only if the trainers noticed it, or the worker never served.
            lost = numbers(r"lost worker (\d+) .*", job.output)
            for victim in victims:
                if counts[victim] == 0:
                    yield "a worker, before its first rollouts"
                elif victim in lost:
                    is_last = len(victims) == workers and victim == victims[-1]
                    yield "the last worker" if is_last else "a worker, with others left"


def main(kind: str, kills: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        soak = Soak(Path(folder))
        source = {"trainers": soak.kill_trainers, "workers": soak.kill_workers}[kind]()
        places = collections.Counter(next(source) for _ in range(kills))
        if soak.out.exists():
            run(*soak.command)
            soak.compare()
    for place, count in sorted(places.items()):
        print(f"{count:5}  {place}")
    print(f"{kills} kills, and all {soak.runs} finished runs have the same bytes")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
