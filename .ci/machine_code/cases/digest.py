"""The digest of weights."""

from ..case import Case

CASES = [Case("digest", "add_digest_kernel<.*>", 64, 0, 206, {"IMAD.WIDE.U32": 16})]
