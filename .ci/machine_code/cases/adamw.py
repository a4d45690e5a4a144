"""AdamW's two passes."""

from ..case import Case

KERNEL = "adamw_kernel<.*>"

CASES = [
    Case("AdamW's norm", "shard_squares_kernel<.*>", 128, 0, 144),
    Case("AdamW, f32", KERNEL, 64, 48, 190, threads=256),
    Case("AdamW, bf16", KERNEL, 72, 56, 213, {"F2FP.BF16": 6}, 256, load_width=8, store_width=8),
    Case("AdamW, f16", KERNEL, 72, 56, 214, {"F2FP.F16": 6}, 256, load_width=8, store_width=8),
]
