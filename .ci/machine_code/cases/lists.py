"""The sampler's list of kept tokens, and the products with the listed rows of a head."""

from .logits import both

CASES = [
    *both("sampling's list", "list_kept_kernel<{}>", 64, 0, (182, 115), "FSETP", 1),
    *both("listed logits", "dot_rows_kernel<{}>", 128, 0, (149, 66), "FFMA", 1),
    *both("their gradients", "sum_rows_kernel<{}>", 64, 0, (110, 58), "FFMA", 1),
]
