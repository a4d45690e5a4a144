"""Sampling's passes, the divergences and the soft cap. One kernel serves bf16 and f16."""

from ..case import Case


def both(
    name: str, kernel: str, reads: int, writes: int, turns: tuple[int, int], opcode: str, each: int
) -> list[Case]:
    """For 16-bit operands and for f32. A turn has `each` of `opcode` for each logit."""
    return [
        Case(f"{name}, {kind}", kernel.format(size), reads, writes, turn, {opcode: each * logits})
        for kind, size, logits, turn in (("16-bit", 2, 32, turns[0]), ("f32", 4, 16, turns[1]))
    ]


def map_of(program: str) -> str:
    return f"logits_kernel<{{}}, .*{program}.*>"


EXP = "MUFU.EX2"
CASES = [
    *both("sampling's summary", "summarize_kernel<{}>", 64, 0, (311, 181), EXP, 1),
    *both("sampling's count", "count_depths_kernel<{}>", 64, 0, (307, 160), "ATOMS", 1),
    *both("sampling's sift", "sift_kernel<{}>", 64, 0, (412, 231), EXP, 1),
    *both("its probabilities", map_of("probabilities"), 64, 64, (537, 279), EXP, 1),
    *both("full KL", "divergence_kernel<{}>", 128, 0, (797, 407), EXP, 2),
    *both("KL's gradient", map_of("divergence_gradient"), 128, 64, (587, 300), EXP, 1),
    *both("forward KL's gradient", map_of("forward_kl_gradient"), 128, 64, (718, 371), EXP, 2),
    *both("JSD", "mixture_kernel<{}>", 128, 0, (860, 423), EXP, 2),
    *both("JSD's gradient", map_of("mixture_gradient"), 128, 64, (971, 499), EXP, 2),
    *both("soft cap", map_of("soft_cap_formula"), 64, 64, (620, 319), EXP, 1),
    *both("cap's gradient", map_of("soft_cap_gradient"), 128, 64, (295, 153), "FFMA", 1),
]
