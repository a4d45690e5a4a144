"""The result of `count_tokens`."""

import torch
from torch import Tensor


class TokenCount:
    """Live tokens and rows, over all ranks. Reading one waits for its GPU."""

    def __init__(self, _counts: Tensor, _location: str = "", _basis: str = "") -> None:
        self._counts = _counts  # The tokens, then the rows.
        self._location = _location  # The device and stream, unless an op did the counting.
        self._basis = _basis  # "rows", "cut_rows" or "rollouts", if that is known.

    def __repr__(self) -> str:
        return f"TokenCount(rows={self.rows}, tokens={self.tokens})"

    @property
    def tokens(self) -> int:
        return self._read(0)

    @property
    def rows(self) -> int:
        return self._read(1)

    def _read(self, index: int) -> int:
        if self._counts.is_cuda:  # The stream that counted need not be the current one.
            torch.cuda.synchronize(self._counts.device)
        return int(self._counts[index])
