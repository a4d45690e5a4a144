"""The package under `torch.compile`, which breaks its graph at each call."""

import subprocess
import sys

import torch

import lockstep_torch as ls


def step(logits, tokens):
    logprobs = ls.token_logprobs(logits, tokens, temperature=0.5)
    advantages, _ = ls.gae(logprobs, values=logprobs * 2, mask=None, gamma=0.5)
    advantages = ls.whiten(ls.LOCAL, advantages, mask=None, eps=0.5)
    old = logprobs.detach() + 0.1
    loss = ls.policy_loss(
        logprobs, old_logprobs=old, advantages=advantages, mask=None, normalizer=6, clip_low=0
    )
    return loss + ls.sum_tokens(logprobs, mask=None, mean=True).sum()


def test_a_compiled_caller_passes_every_argument():
    """Dynamo drops the variables that it sees no use of, but `locals()` must have them."""
    # In a new process, since autograd refuses the other tests' forks after a compilation.
    subprocess.run([sys.executable, __file__], check=True)


if __name__ == "__main__":
    logits, tokens = torch.randn(2, 3, 4, requires_grad=True), torch.randint(4, (2, 3))
    eager, compiled = step(logits, tokens), torch.compile(step, backend="eager")(logits, tokens)
    assert torch.equal(eager, compiled)
    assert torch.equal(*(torch.autograd.grad(x, logits)[0] for x in (eager, compiled)))
