"""Trains a language model by PPO or GRPO, alone or under `torchrun --nproc-per-node 2`."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack

from trainer.options import Options, UsageError, parse_options
from trainer.prompts import Prompt, read_prompts


def train(options: Options, prompts: list[Prompt]) -> int:
    # Importing PyTorch takes seconds, which --help and a bad argument need not wait for.
    import lockstep_torch as ls
    from trainer.gloo import gloo_group
    from trainer.loop import Trainer

    try:
        with ExitStack() as stack:
            comm = stack.enter_context(ls.connect())
            if options.compare and comm.size > 1:
                stack.enter_context(gloo_group(timeout=600))
            agrees = Trainer(comm, prompts, options).run()
            ls.barrier(comm)  # torchrun would end rank 0's report as soon as another rank fails.
    except ls.LockstepError as error:
        print(f"ppo.py: {type(error).__name__}: {error}", file=sys.stderr)
        return 1
    return 0 if agrees else 1


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0, or 1 for a failure or a disagreement, or 2 for bad input."""
    options = parse_options(argv)
    try:
        return train(options, read_prompts(options.prompts))
    except UsageError as error:
        print(f"ppo.py: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
