"""The gradient reducer's sum: a turn adds one sender's tile."""

from ..case import Case

KERNEL = "add_gradients_kernel<.*>"

CASES = [
    Case("adding gradients, f32", KERNEL, 64, 0, 27, {"FADD": 16}),
    Case("adding gradients, bf16", KERNEL, 32, 0, 43, {"FADD": 16, "LOP3": 8}, load_width=8),
    Case("adding gradients, f16", KERNEL, 32, 0, 43, {"HADD2.F32": 16}, load_width=8),
]
