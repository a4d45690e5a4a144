"""The gradient norm."""

from ..case import Case

KERNEL = "add_squares_kernel<.*>"

CASES = [
    Case("norm, bf16", KERNEL, 64, 0, 179, {"F2F.F64": 32, "DFMA": 32}),
    Case("norm, f16", KERNEL, 64, 0, 181, {"HADD2.F32": 32, "DFMA": 32}),
    Case("norm, f32", KERNEL, 64, 0, 117, {"F2F.F64": 16, "DFMA": 16}),
    Case("norm, f64", KERNEL, 64, 0, 88, {"DFMA": 8}),
]
