"""PPO's loss from hidden states, in one call and in separate ones, over PyTorch's BLAS."""

import importlib
from functools import partial

import torch

from .case import Case, Tensors, check_agreement, seconds_of
from .race import keep_freed_pages
from .report import table

TOKENS, VOCABULARY, FEATURES = 1024, 50257, 768  # The output layer of GPT-2.


def _row(rounds: int, without_gradient: float) -> str:
    binding = importlib.import_module("lockstep_torch")
    hidden = torch.randn(1, TOKENS, FEATURES, requires_grad=True)
    weight = torch.randn(VOCABULARY, FEATURES).mul_(0.05).requires_grad_()
    tokens = torch.randint(VOCABULARY, (1, TOKENS))
    advantages = torch.randn(1, TOKENS) * (torch.arange(TOKENS) >= without_gradient * TOKENS)
    options = {"advantages": advantages, "mask": None, "normalizer": TOKENS}

    def step(in_one_call: bool) -> Tensors:
        if in_one_call:
            loss = binding.linear_loss(hidden, weight, tokens, old_logprobs=None, **options)[0]
        else:
            logprobs = binding.linear_logprobs(hidden, weight, tokens)[0]
            loss = binding.policy_loss(logprobs, old_logprobs=logprobs.detach(), **options)
        return torch.autograd.grad(loss, (hidden, weight))

    case = Case({"one call": partial(step, True), "separate calls": partial(step, False)})
    check_agreement(case)
    times = [[seconds_of(run) for run in case.variants.values()] for _ in range(rounds)]
    one, separate = map(min, zip(*times, strict=True))
    return f"{without_gradient:.0%} | {one:.2f} | {separate:.2f} | {separate / one:.2f}x"


def compare(threads: int, rounds: int) -> str:
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    keep_freed_pages()
    heading = "Tokens with no gradient | One call, s | Separate calls, s | Ratio"
    return table(heading, (_row(rounds, share) for share in (0, 0.5)))
