"""What `import torch` calls. It is a package of its own, so that loading it loads nothing else."""

import os
import sys


def start() -> None:
    """Turns the check on if LOCKSTEP_CHECK asks for it. An exception here would fail the import."""
    if os.environ.get("LOCKSTEP_CHECK", "") in ("", "0"):
        return
    try:
        from lockstep_torch.check import install
    except Exception as error:
        print(f"lockstep::check: nothing is checked, since {error!r}", file=sys.stderr)
    else:
        install()
