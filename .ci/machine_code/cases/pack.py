"""Pack and unpack."""

from ..case import Case

CASES = [
    Case("pack, unpack", "pack_kernel<.*>", 64, 64, 344),
]
