"""Gives `GRPOTrainer`, which is TRL's with lockstep's log-probs and loss.

Importing that name imports TRL, and raises `ArgumentError` for a version not in `KNOWN_VERSIONS`.
"""

import importlib
from typing import Any

from ._call import argument_error, caller

KNOWN_VERSIONS = ("1.21.0",)
"""The adapter replaces private parts of TRL, which any release may change."""


def __getattr__(name: str) -> Any:
    if name != "GRPOTrainer":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    version = importlib.import_module("trl").__version__
    if version not in KNOWN_VERSIONS:
        remedy = f"install trl=={KNOWN_VERSIONS[-1]}, or use trl.GRPOTrainer"
        raise argument_error(name, caller(), "trl", f"version {version}", remedy)
    return importlib.import_module("._trl_trainer", __package__).GRPOTrainer
