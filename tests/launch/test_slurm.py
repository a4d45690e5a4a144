"""The doctor under a real Slurm. `.ci/slurm` makes nodes n1, n2 and n3, and runs these on n1."""

import os
import re
import shlex
import subprocess

import pytest

pytestmark = pytest.mark.skipif("LOCKSTEP_SLURM" not in os.environ, reason="run .ci/slurm")


def run(words, doctor, status=0, typed=""):
    done = subprocess.run(
        [word.replace("DOCTOR", str(doctor)) for word in shlex.split(words)],
        input=typed.replace("DOCTOR", str(doctor)),
        env={**os.environ, "LOCKSTEP_TIMEOUT": "30"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=120,
        check=False,
    )
    assert done.returncode == status, done.stdout
    return done.stdout


def places(output):
    assert "No problem found." in output
    rows = re.findall(r"^\d+ +(\S+) +(\d+) of (\d+) +\d+ MiB +(.+?)\r?$", output, re.MULTILINE)
    return ", ".join("{} {}/{} {}".format(*row).removesuffix(" CPU") for row in rows)


HETEROGENEOUS = "srun -N1 -n2 -w n2 DOCTOR : -N1 -n1 -w n1 DOCTOR"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("salloc -n2 DOCTOR", "n1 0/1"),
        ("srun -n1 -w n2 --mpi=pmix DOCTOR", "n2 0/1"),
        ("srun -N3 DOCTOR", "n1 0/1, n2 0/1, n3 0/1"),
        ("srun -n3 -w n1,n2 -m cyclic --mpi=pmi2 DOCTOR", "n1 0/2, n2 0/1, n1 1/2"),
        (HETEROGENEOUS, "n2 0/2, n2 1/2, n1 0/1"),
        (f"salloc -w n1,n2 --ntasks-per-node=2 {HETEROGENEOUS}", "n2 0/2, n2 1/2, n1 0/1"),
        ("srun -n4 -m arbitrary -w n3,n1,n3,n2 DOCTOR", "n3 0/2, n1 0/1, n3 1/2, n2 0/1"),
        ("srun -n3 -N1 -w n2 --gpus-per-task=2 DOCTOR", "n2 0/3 GPU 0, n2 1/3 GPU 2, n2 2/3 GPU 4"),
        ("srun -n3 -N1 -w n2 --gres=gpu:6 DOCTOR", "n2 0/3 GPU 0, n2 1/3 GPU 1, n2 2/3 GPU 2"),
        ("salloc -n2 -w n2 --gpus-per-task=2 srun DOCTOR", "n2 0/2 GPU 0, n2 1/2 GPU 2"),
        (
            "srun -n2 -w n2 --gres=gpu:2 --export=ALL,SLURM_GPUS_PER_TASK=2 DOCTOR",
            "n2 0/2 GPU 0, n2 1/2 GPU 1",
        ),
        ("script -qec 'srun -n2 -N1 -w n2 --pty DOCTOR' /dev/null", "n2 0/2, n2 1/2"),
    ],
)
def test_a_step_joins_however_it_is_laid_out(doctor, command, expected):
    assert places(run(command, doctor).replace("\0", "")) == expected


def test_a_run_in_the_shell_of_a_step_names_the_cause_and_the_remedies_work(doctor):
    shell = "script -qec 'srun -n2 -N1 -w n2 --pty bash --norc' /dev/null"
    assert "from the shell of srun --pty" in run(shell, doctor, 1, "DOCTOR; exit\n")
    assert places(run(shell, doctor, 0, "LOCKSTEP_LAUNCHER=none DOCTOR; exit\n")) == "n2 0/1"
    assert places(run(shell, doctor, 0, "srun --overlap DOCTOR; exit\n")) == "n2 0/2, n2 1/2"


def test_workers_that_one_task_numbers_itself_join(doctor):
    workers = """[ $SLURM_PROCID = 0 ] || exit 0
        export WORLD_SIZE=2 MASTER_ADDR=n1 MASTER_PORT=29500
        RANK=1 LOCAL_RANK=5 DOCTOR & RANK=0 LOCAL_RANK=4 DOCTOR && wait $!"""
    output = run(f"srun -w n1,n2 -n2 sh -c '{workers}'", doctor)
    assert places(output) == "n1 4/1, n1 5/1"
