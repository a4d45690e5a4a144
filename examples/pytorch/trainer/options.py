"""The command line."""

import argparse
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path


class UsageError(Exception):
    """Bad input, whose message names the argument, its value and the remedy."""


@dataclass(frozen=True)
class Options:
    steps: int
    model: str
    reward_model: str
    reward_label: str
    prompts: Path
    plot: Path
    compare: bool
    algorithm: str
    group_size: int
    rollouts: int
    micro_batch: int
    response_tokens: int
    epochs: int
    train_blocks: int
    learning_rate: float
    temperature: float
    beta: float
    target_kl: float
    seed: int

    gamma: float = 1
    lam: float = 0.95
    clip: float = 0.2
    value_weight: float = 0.5
    max_grad_norm: float = 1


def _whole(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.strip().isdecimal() or not least <= int(text) < 2**31:
            raise argparse.ArgumentTypeError(
                f"is {text!r}; give a whole number from {least} to {2**31 - 1}"
            )
        return int(text)

    return parse


def _between(low: float, high: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if not low <= number <= high:
            raise argparse.ArgumentTypeError(f"is {text!r}; give a number from {low:g} to {high:g}")
        return number

    return parse


def parse_options(argv: Sequence[str] | None = None) -> Options:
    """Exits with status 2 and a message if an argument is bad."""
    parser = argparse.ArgumentParser(
        prog="ppo.py",
        description="Trains a language model by PPO or GRPO to please a classifier. "
        "Run it alone, or under torchrun --nproc-per-node 2.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    count = _whole(1)
    add("--steps", type=count, default=30, metavar="N", help="rounds of rollouts and updates")
    add("--model", default="distilbert/distilgpt2", help="a causal language model's name or folder")
    add(
        "--reward-model",
        default="distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        metavar="MODEL",
        help="a text classifier's name or folder",
    )
    add("--reward-label", default="POSITIVE", metavar="LABEL", help="its probability is the reward")
    prompts = Path(__file__).parents[1] / "prompts.txt"
    add("--prompts", type=Path, default=prompts, metavar="FILE", help="one prompt a line")
    add("--plot", type=Path, default="ppo.png", metavar="FILE", help="where reward and KL go")
    add("--compare", action="store_true", help="check each step against plain PyTorch")
    add("--algorithm", choices=("ppo", "grpo"), default="ppo", help="grpo has no critic")
    add("--group-size", type=_whole(2), default=4, metavar="N", help="GRPO's responses to a prompt")
    add("--rollouts", type=count, default=16, metavar="N", help="responses for each rank and step")
    add("--micro-batch", type=count, default=5, metavar="N", help="rows in one backward pass")
    add("--response-tokens", type=count, default=12, metavar="N", help="the longest response")
    add("--epochs", type=count, default=2, metavar="N", help="updates in each step")
    add(
        "--train-blocks",
        type=_whole(0),
        default=2,
        metavar="N",
        help="train the last N transformer blocks, or with 0 the whole model",
    )
    add("--learning-rate", type=_between(1e-12, 1), default=3e-4, metavar="X", help="of Adam")
    add("--temperature", type=_between(0.01, 100), default=1.0, metavar="X", help="of sampling")
    add(
        "--beta",
        type=_between(1e-12, 1e6),
        default=0.03,
        metavar="X",
        help="the KL weight, which PPO adapts",
    )
    add("--target-kl", type=_between(1e-12, 1e6), default=6.0, metavar="X", help="of a response")
    add("--seed", type=_whole(0), default=0, metavar="N", help="of prompts and sampling")
    options = Options(**vars(parser.parse_args(argv)))

    plot = options.plot
    if plot.is_dir() or plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        parser.error(f"argument --plot: is '{plot}'; give a file that ends in .png, .svg or .pdf")
    if not plot.parent.is_dir():
        parser.error(f"argument --plot: is '{plot}'; make the folder '{plot.parent}' first")
    return options
