"""`.ci/grpo` builds the program, and runs these tests in a network namespace of their own."""

from pathlib import Path
from typing import NamedTuple

import jobs
import pytest
from tiny_model import save_tiny_model


class Finished(NamedTuple):
    out: Path
    output: str


@pytest.fixture(scope="session")
def model(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("tiny model")
    save_tiny_model(folder)
    return folder


@pytest.fixture(scope="session")
def direct(model: Path, tmp_path_factory: pytest.TempPathFactory) -> list[str]:
    return jobs.direct_command(model, tmp_path_factory.mktemp("cache"))


@pytest.fixture
def script(model: Path, tmp_path: Path) -> list[object]:
    """The user's command, from another folder and with the program already built."""
    variables = [f"XDG_CACHE_HOME={tmp_path}/cache", f"GRPO_PROGRAM={jobs.PROGRAM}"]
    return ["env", "-C", tmp_path, *variables, jobs.EXAMPLE / "run", "--model", model, *jobs.FLAGS]


@pytest.fixture(scope="session")
def alone(direct: list[str], tmp_path_factory: pytest.TempPathFactory) -> Finished:
    """A run of one process that nothing disturbed."""
    out = tmp_path_factory.mktemp("alone")
    return Finished(out, jobs.run(*direct, "--out", out))
