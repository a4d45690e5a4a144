"""Pack and unpack. The same kernel scales, for a mean and for clipping."""

from ..case import Case

KERNEL = "pack_kernel<.*>"
SCALED = {"F2F.F32.F64": 16}
# Only a conversion has the vote on NaN.
TO_BF16 = {"VOTE": 1, "F2FP.BF16": 8}
TO_F16 = {"VOTE": 1, "F2FP.F16": 8}
FROM_BF16 = {"VOTE": 1, "LD.E.64": 4}
FROM_F16 = FROM_BF16 | {"HADD2.F32": 16}

CASES = [
    Case("pack, unpack", KERNEL, 64, 64, 127),
    Case("f32 as bf16", KERNEL, 64, 32, 164, TO_BF16, store_width=8),
    Case("f32 as f16", KERNEL, 64, 32, 165, TO_F16, store_width=8),
    Case("f32 as bf16, scaled", KERNEL, 64, 32, 274, TO_BF16 | SCALED, store_width=8),
    Case("bf16 as f32", KERNEL, 32, 64, 168, FROM_BF16, load_width=8),
    Case("f16 as f32, scaled", KERNEL, 32, 64, 281, FROM_F16 | SCALED, load_width=8),
    Case("scaling f32", KERNEL, 64, 64, 249, SCALED),
    Case("scaling bf16", KERNEL, 64, 64, 375, {"F2F.F32.F64": 32, "F2FP.BF16": 16}),
    Case("scaling f16", KERNEL, 64, 64, 377, {"F2F.F32.F64": 32, "F2FP.F16": 16}),
]
