"""Ranks that take different numbers of minibatches and whiten each, with and without lockstep.

Run it under `torchrun --nproc-per-node 2`. Each rank continues four prompts with distilgpt2 and
drops its empty responses, so rank 0 has two minibatches and rank 1 has one. Then both gather their
counts. Exits with 0 if both failures came as described.
"""

import sys
import time
from collections.abc import Callable, Sequence

import torch
import torch.distributed as dist
import transformers
from torch import Tensor

import lockstep_torch as ls
from trainer.gloo import gloo_group

MODEL = "distilbert/distilgpt2"
GLOO_TIMEOUT = 5  # Its default is 30 minutes.
OPENINGS = ["This movie was", "The acting is", "I thought the film was", "The ending left me"]
# The model's likeliest answer to these is a line break.
FINISHED = ["Here is my review:", "Thanks for reading!"]

Minibatches = Sequence[tuple[Tensor, Tensor]]


@torch.no_grad()
def make_minibatches(prompts: list[str]) -> Minibatches:
    """Log-probs, which stand for advantages, and masks. Two rows a minibatch."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    batch = tokenizer(prompts, padding=True, return_tensors="pt")
    output = model.generate(
        **batch, max_new_tokens=4, output_logits=True, return_dict_in_generate=True
    )
    responses = output.sequences[:, batch.input_ids.shape[1] :]
    stops = torch.tensor([*tokenizer.encode("\n"), tokenizer.eos_token_id])
    mask = torch.isin(responses, stops).cumsum(1) == 0
    logprobs = ls.token_logprobs(torch.stack(output.logits, dim=1), responses, mask=mask)
    kept = mask.any(1)
    return list(zip(logprobs[kept].split(2), mask[kept].split(2), strict=True))


def with_pytorch(minibatches: Minibatches) -> None:
    for values, mask in minibatches:
        live = values[mask]
        sums = torch.tensor([len(live), live.sum(), live.square().sum()])
        dist.all_reduce(sums)
        mean, mean_square = sums[1:] / sums[0]
        _ = (values - mean) * (mean_square - mean**2 + 1e-8).rsqrt()
    counts = [torch.zeros(1, dtype=torch.int64) for _ in range(dist.get_world_size())]
    dist.all_gather(counts, torch.tensor([len(minibatches)]))


def with_lockstep(comm: ls.Communicator, minibatches: Minibatches) -> None:
    for values, mask in minibatches:
        ls.whiten(comm, values, mask=mask)
    ls.all_gather(comm, torch.tensor([len(minibatches)]))


def fails(title: str, attempt: Callable[[], None], kind: type[Exception]) -> bool:
    began = time.perf_counter()
    outcome, failed = "no error", False
    try:
        attempt()
    except kind as error:
        outcome, failed = f"{type(error).__name__}: {error}", True
    # One write, so that the ranks' reports do not interleave.
    print(f"{title}, after {time.perf_counter() - began:.3f} s:\n{outcome}\n\n", end="", flush=True)
    return failed


def main() -> int:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with ls.connect() as comm:
        if comm.size != 2:
            print(f"ranks: {comm.size}; run it under torchrun --nproc-per-node 2", file=sys.stderr)
            return 2
        minibatches = make_minibatches(OPENINGS[:2] + (FINISHED if comm.rank else OPENINGS[2:]))
        who = f"rank {comm.rank} (minibatches: {len(minibatches)})"
        ls.barrier(comm)
        with gloo_group(timeout=GLOO_TIMEOUT):
            hung = fails(f"PyTorch, {who}", lambda: with_pytorch(minibatches), RuntimeError)
            ls.barrier(comm)
        ls.barrier(comm)
        told = fails(
            f"lockstep, {who}", lambda: with_lockstep(comm, minibatches), ls.CollectiveMismatch
        )
    return 0 if hung and told else 1


if __name__ == "__main__":
    sys.exit(main())
