"""The formulations of what only the CUDA benchmarks compare. Arithmetic on logits is f32."""

import math
from collections.abc import Callable
from functools import partial
from importlib import import_module

import torch
from torch import Tensor

from .case import DTYPES, Case, Formulation, Tensors, compiled
from .copies import gpt2_small_shapes

TOP_K, TOP_P, CAP = 50, 0.9, 30.0  # As in cuda/kernels.cu.


def draw(rows: int, vocab: int, dtype: str) -> Tensor:
    return (3 * torch.randn(rows, vocab)).to(DTYPES[dtype])


def both_ways(form: Formulation, *inputs: object) -> Case:
    return Case(
        {"eager": partial(form, *inputs), "compile": partial(compiled(form), *inputs)}, 2e-2
    )


def uncompared(case: Case) -> Case:
    """For results that change from call to call."""
    return Case({name: lambda run=run: run()[:0] for name, run in case.variants.items()})


def logprobs_grad(rows: int, vocab: int, dtype: str) -> Case:
    def form(logits: Tensor, ids: Tensor, saved: Tensors, upstream: Tensor) -> Tensors:
        log_total, entropy = saved
        logp = logits.float() - log_total
        grad = -upstream * logp.exp() * (1 + logp + entropy)
        is_target = torch.arange(vocab, device=ids.device) == ids
        return (torch.where(is_target, grad + upstream, grad).to(logits.dtype),)

    logits = draw(rows, vocab, dtype)
    saved = logits.float().logsumexp(-1, keepdim=True), torch.rand(rows, 1)
    return both_ways(form, logits, torch.randint(vocab, (rows, 1)), saved, torch.randn(rows, 1))


def sample(rows: int, vocab: int, kind: str) -> Case:
    """The draw is a race of exponentials, which unlike `multinomial` never waits for the device."""

    def form(logits: Tensor) -> Tensors:
        if kind == "greedy":
            return (logits.argmax(-1),)
        if kind == "plain":
            weights = logits.float().softmax(-1)
            return ((weights / torch.empty_like(weights).exponential_()).argmax(-1),)
        kept, order = logits.sort(descending=True) if kind == "top_p" else logits.topk(TOP_K)
        weights = kept.float().softmax(-1)
        weights = weights.masked_fill(weights.cumsum(-1) - weights >= TOP_P, 0)
        place = (weights / torch.empty_like(weights).exponential_()).argmax(-1, keepdim=True)
        return (order.gather(-1, place),)

    return uncompared(both_ways(form, draw(rows, vocab, "bf16")))


def flashinfer_sample(rows: int, vocab: int, kind: str) -> Callable[[], object]:
    """It works in f32, so the conversion is timed too."""
    theirs, logits = import_module("flashinfer.sampling"), draw(rows, vocab, "bf16")
    if kind == "plain":
        return lambda: theirs.sampling_from_logits(logits.float())
    if kind == "top_p":
        return lambda: theirs.top_p_sampling_from_probs(logits.softmax(-1, torch.float32), TOP_P)
    return lambda: theirs.top_k_top_p_sampling_from_logits(logits.float(), TOP_K, TOP_P)


def full_kl(rows: int, vocab: int, dtype: str, with_grad: bool = False) -> Case:
    def form(logits: Tensor, reference: Tensor) -> Tensors:
        logp = logits.log_softmax(-1, torch.float32)
        p, ratio = logp.exp(), logp - reference.log_softmax(-1, torch.float32)
        kl = (p * ratio).sum(-1, keepdim=True)
        return (kl, (p * (ratio - kl)).to(logits.dtype)) if with_grad else (kl,)

    return both_ways(form, draw(rows, vocab, dtype), draw(rows, vocab, dtype))


full_kl_with_grad = partial(full_kl, with_grad=True)


def soft_cap(rows: int, vocab: int, dtype: str) -> Case:
    return both_ways(lambda logits: (CAP * (logits / CAP).tanh(),), draw(rows, vocab, dtype))


def soft_cap_grad(rows: int, vocab: int, dtype: str) -> Case:
    def form(capped: Tensor, upstream: Tensor) -> Tensors:
        return (torch.ops.aten.tanh_backward(upstream, capped / CAP),)

    return both_ways(form, draw(rows, vocab, dtype), draw(rows, vocab, dtype))


def embed_grad_equal(vocab: int, width: int, tokens: int, dtype: str) -> Case:
    def form(upstream: Tensor, ids: Tensor) -> Tensors:
        return (torch.ops.aten.embedding_dense_backward(upstream, ids, vocab, -1, False),)

    return both_ways(form, draw(tokens, width, dtype), torch.zeros(tokens, dtype=torch.int64))


def gradients(dtype: str, shrink: int) -> list[Tensor]:
    sizes = (math.prod(shape) // shrink + (shrink > 1) for shape in gpt2_small_shapes())
    return [torch.randn(size, dtype=DTYPES[dtype]) for size in sizes]


def total_norm(tensors: list[Tensor]) -> Tensors:
    """As `clip_grad_norm_` finds it. It stays on the device."""
    return (torch.linalg.vector_norm(torch.stack(torch._foreach_norm(tensors))),)


def norm(dtype: str, shrink: int) -> Case:
    return both_ways(total_norm, gradients(dtype, shrink))


def clip(dtype: str, shrink: int) -> Case:
    def form(tensors: list[Tensor]) -> Tensors:
        torch._foreach_mul_(tensors, (1 / total_norm(tensors)[0]).clamp(max=1))
        return ()

    return both_ways(form, gradients(dtype, shrink))


def adamw(dtype: str, shrink: int) -> Case:
    """The clip, the fused step on f32 masters, and the cast of weights that are not those."""
    masters = gradients("f32", shrink)
    for master in masters:
        master.grad = torch.randn_like(master)
    weights = [] if dtype == "f32" else gradients(dtype, shrink)
    optimizer = torch.optim.AdamW(masters, 1e-5, fused=True)

    def step() -> Tensors:
        torch.nn.utils.clip_grad_norm_(masters, 1, foreach=True)
        optimizer.step()
        if weights:
            torch._foreach_copy_(weights, masters)
        return ()

    return Case({"eager": step, "compile": torch.compile(step, dynamic=False)})


def mean(dtype: str, shrink: int) -> Case:
    """One division, as DDP does. lockstep scales twice, so that the sum cannot overflow."""
    values = torch.randn((1 << 28) // shrink, dtype=DTYPES[dtype])
    return uncompared(both_ways(lambda x: (x.div_(1.01),), values))
