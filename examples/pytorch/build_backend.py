"""The build backend of `pip install ./examples/pytorch`: the root's, run in the root.

A build frontend imports this in a new process for each hook, and gives the hook absolute paths.
"""

import os
from pathlib import Path

from scikit_build_core.build import *  # noqa: F403

os.chdir(Path(__file__).resolve().parents[2])
