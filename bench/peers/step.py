"""One PPO step of examples/pytorch, with lockstep's math and with the usual eager code."""

import ctypes
import importlib
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

import torch
from torch import Tensor

from .linear import forget_peak, resident_bytes
from .program import ROOT
from .race import keep_freed_pages
from .report import table

PROMPT_TOKENS = 6
Result = TypeVar("Result")


def _usual_score(logits: Tensor, batch: Any) -> Tensor:
    picked = logits.log_softmax(2).gather(2, batch.responses[..., None])[..., 0]
    logprobs: Tensor = picked * batch.mask
    return logprobs


class _Trial:
    """Both sides over one model. Responses are half to wholly full."""

    def __init__(self, threads: int, response_tokens: int) -> None:
        sys.path.insert(0, str(ROOT / "examples" / "pytorch"))
        self.trainer = {
            name: importlib.import_module(f"trainer.{name}")
            for name in ("models", "options", "plain_step", "rollouts", "step", "stopwatch")
        }
        logging = importlib.import_module("transformers").logging
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        torch.set_num_threads(threads)
        torch.manual_seed(0)
        self.options = self.trainer["options"].parse_options([])
        policy = self.trainer["models"].load_policy(self.options)[0]
        models = policy, policy.frozen_copy(), self.options
        usual = self.trainer["plain_step"].PlainStep(*models)
        usual._score = _usual_score
        local = importlib.import_module("lockstep_torch").LOCAL
        self.sides = self.trainer["step"].LockstepStep(local, *models), usual
        rows, width = self.options.rollouts, PROMPT_TOKENS + response_tokens
        lengths = torch.randint(width - response_tokens // 2, width + 1, (rows, 1))
        self.rollouts = self.trainer["rollouts"].Rollouts(
            torch.randint(50257, (rows, width)),
            (torch.arange(width) < lengths).long(),
            torch.rand(rows),
            torch.arange(rows),
            response_tokens,
        )

    def seconds(self, side: Any) -> tuple[float, float]:
        """Of the math, and of all the rest."""
        began, before = time.perf_counter(), side.math_time.seconds
        experience = side.prepare(self.rollouts, self.options.beta)
        for _ in range(self.options.epochs):
            side.backward(experience)
        math = side.math_time.seconds - before
        return math, time.perf_counter() - began - math

    def peak_bytes(self, side: Any) -> int:
        """The most that the math holds beyond what was resident when the model returned."""
        mmap_threshold = -3
        ctypes.CDLL(None).mallopt(mmap_threshold, 1 << 16)  # So that freeing shows at once.
        floor = peak = 0

        def after_model(*_: object) -> None:
            nonlocal floor
            ctypes.CDLL(None).malloc_trim(0)
            forget_peak()
            floor = resident_bytes("VmRSS")

        def after_math(*_: object) -> None:
            nonlocal peak
            peak = max(peak, resident_bytes("VmHWM") - floor)

        for model in side._policy, side._reference:
            model.register_forward_hook(after_model)
        stopwatch = self.trainer["stopwatch"].Stopwatch
        side.math_time = type("Meter", (stopwatch,), {"__exit__": after_math})()
        side.backward(side.prepare(self.rollouts[: self.options.micro_batch], self.options.beta))
        return peak


def _times(threads: int, response_tokens: int, rounds: int) -> list[list[float]]:
    keep_freed_pages()
    trial = _Trial(threads, response_tokens)
    runs = [[trial.seconds(side) for side in trial.sides] for _ in range(rounds)]
    return [list(map(min, zip(*side, strict=True))) for side in zip(*runs, strict=True)]


def _peaks(response_tokens: int) -> list[int]:
    trial = _Trial(2, response_tokens)
    return [trial.peak_bytes(side) for side in trial.sides]


def _alone(function: Callable[..., Result], *arguments: int) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def compare(rounds: int) -> str:
    def rows() -> Iterator[str]:
        # The heap grows for two rounds, in which the usual code pays for page faults.
        for tokens, thread_counts, turns in (12, (1, 2), rounds), (64, (2,), min(rounds, 3)):
            ours, theirs = _alone(_peaks, tokens)
            for threads in thread_counts:
                (math, rest), (usual_math, usual_rest) = _alone(_times, threads, tokens, turns)
                yield (
                    f"{tokens} | {threads} | {1e3 * math:.1f} | {1e3 * usual_math:.0f} "
                    f"| {usual_math / math:.1f}x | {ours / 1e6:.1f} | {theirs / 1e6:.0f} "
                    f"| {rest:.2f} | {usual_rest:.2f}"
                )

    heading = (
        "Response tokens | Threads | Math: lockstep, ms | Usual, ms | Ratio "
        "| Peak: lockstep, MB | Usual, MB | The rest: lockstep, s | Usual, s"
    )
    return table(heading, rows())
