"""What a file in cases/ lists."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Case:
    """One turn of a kernel: a round of its loop, or a warp's whole life. Counts are a thread's."""

    name: str
    kernel: str  # A regular expression for the whole of one `Kernel.name`.
    reads: int  # Bytes of global memory.
    writes: int
    instructions: int  # As last counted. The check fails if a turn grows 5% past it.
    # The least count of opcodes that start so. It picks a path where a kernel has several.
    through: dict[str, int] = field(default_factory=dict)
    threads: int = 128  # In a block.
    dynamic_shared_bytes: int = 0
    load_width: int = 16  # Only the 16-bit side of a conversion may be narrower.
    store_width: int = 16
