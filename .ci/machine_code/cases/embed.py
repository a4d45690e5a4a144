"""The embedding and its gradient."""

from ..case import Case

CASES = [
    Case("embed", "gather_kernel<.*>", 64, 64, 138),
]
