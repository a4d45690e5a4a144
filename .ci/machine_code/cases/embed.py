"""The embedding and its gradient, for distinct indices and for equal ones."""

from ..case import Case

BF16, F16, F32 = (f"sum_groups_kernel<{name}>" for name in ("bf16", "f16", "float"))
RING = {"LDGSTS": 8}  # The loads are the tokens', and not those of `accumulate`.

CASES = [
    Case("embed", "gather_kernel<.*>", 64, 64, 120),
    Case("embed_grad, zeroing", "clear_table_kernel<.*>", 0, 64, 57),
    Case("embed_grad, distinct, bf16", BF16, 128, 128, 897, RING | {"F2FP.BF16": 32}, threads=32),
    Case("embed_grad, distinct, f16", F16, 128, 128, 913, RING | {"F2FP.F16": 32}, threads=32),
    Case("embed_grad, distinct, f32", F32, 128, 128, 665, RING, threads=32),
    Case("embed_grad, equal, bf16", BF16, 128, 0, 285, {"FADD": 64}, threads=32),
    Case("embed_grad, equal, f32", F32, 128, 0, 189, {"FADD": 32}, threads=32),
]
