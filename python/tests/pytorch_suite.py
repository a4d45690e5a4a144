"""Runs PyTorch's own distributed_test.py on three ranks over Gloo, under LOCKSTEP_CHECK.

A case that fails is run again without the check, and counts only if it passes there. The arguments
name cases, and are by default all. It needs expecttest.
"""

import collections
import multiprocessing
import os
import subprocess
import sys
import unittest

os.environ.update(BACKEND="gloo", WORLD_SIZE="3", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")

import torch._dynamo  # noqa: F401  Once, and not in each rank.
from torch.testing._internal.distributed import distributed_test


class Suite(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    def setUp(self):
        super().setUp()
        self._start_processes(multiprocessing.get_context("fork").Process)


def outcome(name):
    result = unittest.TestResult()
    unittest.TestSuite([Suite(name)]).run(result)
    for _, trace in result.errors + result.failures:
        print(trace, file=sys.stderr)
    return "skipped" if result.skipped else "passed" if result.wasSuccessful() else "failed"


def main():
    is_checked = "lockstep_torch.check._groups" in sys.modules
    if os.environ.get("LOCKSTEP_CHECK") == "0":
        return int(outcome(sys.argv[1]) != "passed")
    if not is_checked:
        return "pytorch_suite: the check is off; install the package, and set LOCKSTEP_CHECK=1"
    counts = collections.Counter()
    for name in sys.argv[1:] or unittest.defaultTestLoader.getTestCaseNames(Suite):
        found = outcome(name)
        if found == "failed":
            plain = os.environ | {"LOCKSTEP_CHECK": "0"}
            also = subprocess.run([sys.executable, __file__, name], env=plain).returncode
            found = "failed without the check too" if also else "failed"
        counts[found] += 1
        print(name, found, flush=True)
    print(dict(counts))
    return int(counts["failed"] > 0 or counts["passed"] == 0)


if __name__ == "__main__":
    sys.exit(main())
