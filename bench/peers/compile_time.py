"""How long the files in bench/compile take to build in each mode, beside release 0.1.0."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from .program import ROOT
from .report import table

RELEASE = "f101005"
USERS_FILES = ["include_only.cpp", "pass_on.cpp", "ppo_step.cpp", "connect.cpp"]
USERS_FILES += ["include_nccl.cu", "grpo_nccl.cu"]
IMPLEMENTATIONS = ["implementation.cpp", "implementation.cu"]
SEPARATE = "-DLOCKSTEP_SEPARATE_COMPILATION"


def _released_headers(build: Path) -> Path:
    folder = build / RELEASE
    folder.mkdir(parents=True, exist_ok=True)
    archive = subprocess.run(["git", "archive", RELEASE, "include"], cwd=ROOT, capture_output=True)
    if archive.returncode != 0:
        sys.exit(f"compare: commit {RELEASE} is needed; run it in a clone with the whole history")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder / "include"


def _compiler(name: str) -> list[str]:
    return ["nvcc", "-arch=sm_90"] if name.endswith(".cu") else [os.environ.get("CXX", "g++")]


def _cpu_seconds(name: str, include: Path, *flags: str) -> float:
    command = [*_compiler(name), "-std=c++20", "-O2", f"-I{include}", *flags]
    before = os.times()
    subprocess.run([*command, "-c", ROOT / "bench/compile" / name, "-o", os.devnull], check=True)
    after = os.times()
    return sum(after[2:4]) - sum(before[2:4])  # The children's user and system time.


def compare(rounds: int, only: str, build: Path) -> str:
    released, current = _released_headers(build), ROOT / "include"

    def row(name: str) -> str:
        if name in IMPLEMENTATIONS:
            return f"{name} | | | {min(_cpu_seconds(name, current) for _ in range(rounds)):.0f}"
        # 0.1.0 had no light header, so such a file included all of lockstep.
        as_released = "include_only.cpp" if name == "pass_on.cpp" else name
        turns = [
            (
                _cpu_seconds(as_released, released),
                _cpu_seconds(name, current),
                _cpu_seconds(name, current, SEPARATE),
            )
            for _ in range(rounds)
        ]
        old, *modes = (min(times) for times in zip(*turns, strict=True))
        return " | ".join([name, f"{old:.1f}", *(f"{new:.1f} ({new / old:.2f})" for new in modes)])

    names = [
        name
        for name in USERS_FILES + IMPLEMENTATIONS
        if shutil.which(_compiler(name)[0]) and any(part in name for part in only.split(","))
    ]
    return table("File | 0.1.0, s | Header-only, s | Compiled once, s", map(row, names))
