"""Reads kernels from a cubin, an object or a library, through cuobjdump."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

RESOURCES = re.compile(r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+) LOCAL:(\d+)")
INSTRUCTION = re.compile(
    r"/\*([0-9a-f]{4,})\*/\s+(@\S+ )?([\w.]+)([^;]*);\s*/\* \S+ \*/\s*/\* (0x[0-9a-f]+) \*/"
)
WIDTHS = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}


@dataclass(frozen=True)
class Instruction:
    opcode: str  # With its modifiers, such as "LDG.E.128".
    successors: tuple[int, ...]
    sets: int  # The scoreboard that tracks its result. 7 is none.
    awaits: int  # A bit for each scoreboard that it waits for.

    @property
    def name(self) -> str:
        return self.opcode.partition(".")[0]

    @property
    def width(self) -> int:
        return next((WIDTHS[part] for part in self.opcode.split(".") if part in WIDTHS), 4)

    @property
    def loaded(self) -> int:
        return self.width if self.name in ("LDG", "LD", "LDGSTS") else 0

    @property
    def stored(self) -> int:
        return self.width if self.name in ("STG", "ST") else 0


@dataclass(frozen=True)
class Kernel:
    name: str  # Without namespaces and parameters, such as "logprobs_kernel<bf16>".
    symbol: str
    registers: int
    shared_bytes: int
    local_bytes: int


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def short_name(demangled: str) -> str:
    name = re.sub(r"^void |\w+::", "", demangled.partition("(")[0])
    return re.sub(r"half_float<(b?f16)_format>", r"\1", name).replace(" >", ">")


def list_kernels(binary: Path) -> list[Kernel]:
    found = RESOURCES.findall(output_of("cuobjdump", "-arch", "sm_90", "-res-usage", binary))
    if not found:
        return []
    names = output_of("c++filt", *(symbol for symbol, *_ in found)).splitlines()
    return [
        Kernel(short_name(name), symbol, int(registers), int(shared), int(stack) + int(local))
        for name, (symbol, registers, stack, shared, local) in zip(names, found, strict=True)
    ]


def decode(address: str, guard: str, opcode: str, operands: str, control: str) -> Instruction:
    """An exit leads to the entry, as the next warp's start. A call is stepped over."""
    following = int(address, 16) // 16 + 1
    successors: tuple[int, ...] = (following,)
    if opcode.startswith("BRA"):
        target = int(operands.split()[-1], 16) // 16
        successors = (target, following) if guard or "," in operands else (target,)
    elif opcode.startswith("BRX"):
        raise ValueError(f"cannot follow the indirect branch at 0x{address}")
    elif opcode == "EXIT":
        successors = (0, following) if guard else (0,)
    elif opcode.startswith("RET") and not guard:
        successors = ()
    bits = int(control, 16)
    return Instruction(opcode, successors, sets=bits >> 46 & 7, awaits=bits >> 52 & 63)


def disassemble(binary: Path, kernels: set[Kernel]) -> dict[str, list[Instruction]]:
    """The code of each kernel, by its symbol."""
    symbols = ",".join(kernel.symbol for kernel in kernels)
    text = output_of("cuobjdump", "-arch", "sm_90", "-sass", "-fun", symbols, binary)
    return {
        part.split(maxsplit=1)[0]: [decode(*fields) for fields in INSTRUCTION.findall(part)]
        for part in text.split("Function : ")[1:]
    }
