"""The training loop."""

import math
from statistics import fmean

import torch
import transformers
from tqdm import tqdm

import lockstep_torch as ls

from .comparison import Comparison
from .grpo_step import GRPOStep
from .models import Reward, load_policy
from .options import Options, UsageError
from .plain_grpo_step import PlainGRPOStep
from .plain_step import PlainStep
from .plot import save_plot
from .prompts import Prompt
from .rollouts import Sampler
from .step import LockstepStep


class Trainer:
    def __init__(self, comm: ls.Communicator, prompts: list[Prompt], options: Options) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._comm = comm
        self._options = options
        policy, tokenizer = load_policy(options)
        reference = policy.frozen_copy()
        self._sampler = Sampler(policy, tokenizer, Reward(options), prompts, options, comm)
        is_ppo = options.algorithm == "ppo"
        plain = PlainStep if is_ppo else PlainGRPOStep
        self._plain = plain(policy, reference, options) if options.compare else None
        self._step = (LockstepStep if is_ppo else GRPOStep)(comm, policy, reference, options)
        self.parameters = policy.trained()
        self._optimizer = torch.optim.Adam(
            self.parameters.values(), lr=options.learning_rate, fused=True
        )
        horizon = 50 * options.rollouts * comm.size
        self._controller = (
            ls.AdaptiveKLController(beta=options.beta, target=options.target_kl, horizon=horizon)
            if is_ppo
            else ls.FixedKLController(beta=options.beta)
        )
        self._comparison = Comparison()
        self._history: list[ls.RewardSummary] = []
        self._texts: list[str] = []
        torch.manual_seed(options.seed * comm.size + comm.rank)

    def run(self) -> bool:
        """Trains, and reports on rank 0. Returns false if a comparison found a disagreement."""
        steps = range(1, self._options.steps + 1)
        with tqdm(steps, unit="step", disable=self._comm.rank != 0) as progress:
            for step in progress:
                with self._comm.scope("step", step):
                    progress.set_postfix_str(self._take_step(), refresh=False)
        if self._comm.rank == 0:
            self._report()
        return self._plain is None or self._comparison.agrees

    def _take_step(self) -> str:
        """Returns the step's line for the progress bar."""
        options, beta = self._options, self._controller.beta
        rollouts, self._texts = self._sampler.sample()
        experience = self._step.prepare(rollouts, beta)
        plain_experience = self._plain.prepare(rollouts, beta) if self._plain else None
        summary = experience.summary
        self._history.append(summary)

        for _ in range(options.epochs if summary.rows else 0):
            expected = None
            if self._plain and plain_experience:
                expected = self._plain.backward(plain_experience)
            loss = self._step.backward(experience)
            if expected:
                self._comparison.add(loss, self.parameters, expected)
            if not math.isfinite(loss):
                rate = options.learning_rate
                raise UsageError(f"the loss is {loss} at --learning-rate {rate}; lower it")
            torch.nn.utils.clip_grad_norm_(self.parameters.values(), options.max_grad_norm)
            self._optimizer.step()
        self._controller.update(summary.kl_per_row, summary.rows)

        held = torch.tensor([len(rollouts), len(rollouts.micro_batches(options.micro_batch))])
        rows, micro_batches = ls.all_gather(self._comm, held).T.tolist()
        return (
            f"reward {summary.score:.2f}, KL {summary.kl_per_row:.1f}, "
            f"rollouts {rows}, micro-batches {micro_batches}"
        )

    def _report(self) -> None:
        scores = [summary.score for summary in self._history if summary.rows]
        if not scores:
            raise UsageError(
                f"every response to --prompts '{self._options.prompts}' was empty; "
                "give prompts that stop in the middle of a line, or more --rollouts"
            )
        for text in self._texts[:3]:
            print(f"sample: {text!a}")
        window = max(1, min(5, len(scores) // 2))
        print(
            f"mean reward: {fmean(scores[:window]):.2f} in the first {window} of {len(scores)} "
            f"steps, {fmean(scores[-window:]):.2f} in the last {window}"
        )
        try:
            save_plot(self._history, self._options.plot)
        except OSError as error:
            raise UsageError(
                f"--plot is '{self._options.plot}', which cannot be written ({error.strerror}); "
                "give another file"
            ) from error
        print(f"saved the plot to {self._options.plot}")
        if self._plain:
            seconds = self._step.math_time.seconds, self._plain.math_time.seconds
            print(self._comparison.report(*seconds), flush=True)
