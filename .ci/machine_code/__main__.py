"""Checks the streaming kernels of sm_90 code. docs/performance/cuda-kernels.md has the method."""

import argparse
import importlib
import re
import sys
from pathlib import Path

from .case import Case
from .sass import Instruction, Kernel, disassemble, list_kernels, output_of
from .turn import bytes_in_flight, cheapest_turn

# For each byte that must move. An H100 can issue 9.9, 4.9 and 1.2.
MOST_PER_BYTE = {"all": 7.0, "ALU": 3.5, "XU": 0.8}
LEAST_KIB_IN_FLIGHT = 32
MOST_GROWTH = 1.05
COUNTED_WITH = "release 13.0,"  # Another nvcc is held to the limits, but not to the last counts.

PIPES = {
    "ALU": re.compile(
        r"IADD3|IABS|LEA|LOP3|PLOP3|SHF|SGXT|BMSK|PRMT|MOV|P2R|R2P|F?SEL|[IF]SETP?"
        r"|\w*MNMX|F2FP|I2FP"
    ),
    "XU": re.compile(r"MUFU|F2F|F2I|I2F|FRND|POPC|FLO|BREV"),
    "all": re.compile(r"\w+"),
}


def resident_warps(kernel: Kernel, case: Case) -> int:
    """On an H100's SM. Each of its four quarters hands out 16,384 registers, 256 at a time."""
    warps = case.threads // 32
    by_registers = 4 * (64 // -(-kernel.registers // 8)) // warps
    by_shared = 228 * 1024 // (kernel.shared_bytes + case.dynamic_shared_bytes + 1024)
    return warps * min(by_registers, by_shared, 64 // warps, 32)


def check(case: Case, kernel: Kernel, code: list[Instruction], is_pinned: bool) -> list[str]:
    """Prints the case's row of the table, and returns its problems."""
    problems = [f"uses {kernel.local_bytes} bytes of local memory"] if kernel.local_bytes else []
    turn = cheapest_turn(code, case)
    if not turn:
        return [*problems, "has no turn with wide accesses and those opcodes"]
    cells = []
    for pipe, most in MOST_PER_BYTE.items():
        issued = sum(1 for each in turn if PIPES[pipe].fullmatch(each.name))
        per_byte = issued / (case.reads + case.writes)
        cells.append(f"{per_byte:.2f}")
        if per_byte > most:
            problems.append(f"issues {per_byte:.2f} instructions a byte ({pipe}), over {most}")
    warps = resident_warps(kernel, case)
    kib = bytes_in_flight(turn, case) * 32 * warps / 1024
    if case.reads and kib < LEAST_KIB_IN_FLIGHT:
        problems.append(f"has {kib:g} KiB in flight for each SM, under {LEAST_KIB_IN_FLIGHT}")
    if is_pinned and len(turn) > MOST_GROWTH * case.instructions:
        problems.append(f"a turn grew from {case.instructions} to {len(turn)} instructions")
    print(f"| {case.name} | {len(turn)} | {' | '.join(cells)} | {warps} | {kib:g} |")
    return problems


def main() -> None:
    known = sorted(path.stem for path in Path(__file__).with_name("cases").glob("[a-z]*.py"))
    parser = argparse.ArgumentParser(prog="machine_code", description=__doc__)
    parser.add_argument("binary", type=Path, help="a cubin, an object or a library")
    parser.add_argument("families", nargs="*", default=known, help=f"of {', '.join(known)}")
    args = parser.parse_args()

    kernels = list_kernels(args.binary)
    problems = []
    chosen: list[tuple[Case, Kernel]] = []
    for family in args.families:
        for case in importlib.import_module(f".cases.{family}", __package__).CASES:
            found = [kernel for kernel in kernels if re.fullmatch(case.kernel, kernel.name)]
            if len(found) == 1:
                chosen.append((case, found[0]))
            else:
                problems.append(f"{case.name}: {len(found)} sm_90 kernels match {case.kernel}")
    code = disassemble(args.binary, {kernel for _, kernel in chosen}) if chosen else {}
    is_pinned = COUNTED_WITH in output_of("nvcc", "--version")
    print("| Kernel | Instructions a turn | A byte | ALU | XU | Warps an SM | KiB in flight |")
    print("| --- | --: | --: | --: | --: | --: | --: |")
    for case, kernel in chosen:
        found_wrong = check(case, kernel, code[kernel.symbol], is_pinned)
        problems += [f"{case.name}: {problem}" for problem in found_wrong]
    if problems:
        sys.exit("\n".join(problems))


main()
