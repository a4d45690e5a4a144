"""Log-probs with entropy. All arithmetic is f32, whatever the logits are."""

import importlib
import math
import os
import tempfile
from functools import cache, partial

import torch
import torch.nn.functional as F
from torch import Tensor

from .case import DTYPES, Case, Formulation, Tensors, compiled
from .logprobs_rivals import rivals
from .program import ROOT

LN2 = math.log(2)


def by_log_softmax(logits: Tensor, ids: Tensor) -> Tensors:
    logp = F.log_softmax(logits, -1, dtype=torch.float32)
    return logp.gather(-1, ids[:, None])[:, 0], -(logp.exp() * logp).sum(-1)


def by_logsumexp(logits: Tensor, ids: Tensor) -> Tensors:
    x = logits.float()
    log_total = x.logsumexp(-1)
    picked = x.gather(-1, ids[:, None])[:, 0]
    return picked - log_total, log_total - (F.softmax(x, -1) * x).sum(-1)


def by_sums(logits: Tensor, ids: Tensor) -> Tensors:
    x = logits.float()
    shifted = x - x.detach().amax(-1, keepdim=True)
    e = shifted.exp()
    total = e.sum(-1)
    log_total = total.log()
    picked = shifted.gather(-1, ids[:, None])[:, 0]
    return picked - log_total, log_total - (e * shifted).sum(-1) / total


def in_chunks(fn: Formulation, logits: Tensor, ids: Tensor) -> Tensors:
    """A few rows at a time, so that the temporaries stay in cache."""
    rows = max(torch.get_num_threads(), (1 << 18) // logits.shape[1])
    parts = [fn(x, i) for x, i in zip(logits.split(rows), ids.split(rows), strict=True)]
    return tuple(torch.cat(column) for column in zip(*parts, strict=True))


def by_hand(logits: Tensor, ids: Tensor, upstream: Tensors | None = None) -> Tensors:
    """Base 2, and the gradient from the forward's exponentials. For torch.compile."""
    x = logits.float()
    shifted = (x - x.amax(-1, keepdim=True)) * (1 / LN2)
    e = shifted.exp2()
    total = e.sum(-1)
    mean = LN2 * (e * shifted).sum(-1) / total
    out = LN2 * shifted.gather(-1, ids[:, None])[:, 0] - total.log(), total.log() - mean
    if upstream is None:
        return out
    d_logp, d_entropy = upstream
    offset, slope = (d_entropy * mean - d_logp) / total, -LN2 * d_entropy / total
    grad = (e * (offset[:, None] + slope[:, None] * shifted)).to(logits.dtype)
    return (*out, grad.scatter_add_(1, ids[:, None], d_logp[:, None].to(grad.dtype)))


def by_hand_in_place(logits: Tensor, ids: Tensor, upstream: Tensors | None = None) -> Tensors:
    """The same for eager, in two small reused buffers. exp2 can be twice as fast as exp."""
    step = max(torch.get_num_threads(), (1 << 18) // logits.shape[1])
    buffers = torch.empty(2, step, logits.shape[1])
    top, total, weighted = torch.empty(3, len(logits), 1)
    grad = None if upstream is None else torch.empty_like(logits)
    for first in range(0, len(logits), step):
        part = slice(first, first + step)
        x = logits[part]
        shifted, e = buffers[:, : len(x)]
        x = x if x.dtype == torch.float32 else shifted.copy_(x)
        torch.amax(x, -1, keepdim=True, out=top[part])
        torch.add(top[part] * (-1 / LN2), x, alpha=1 / LN2, out=shifted)
        torch.sum(torch.exp2(shifted, out=e), -1, keepdim=True, out=total[part])
        torch.sum(shifted.mul_(e), -1, keepdim=True, out=weighted[part])
        if grad is not None and upstream is not None:
            d_logp, d_entropy = (u[part, None] for u in upstream)
            e.mul_((LN2 * d_entropy * weighted[part] / total[part] - d_logp) / total[part])
            e.addcmul_(shifted, -LN2 * d_entropy / total[part])
            grad[part] = e.scatter_add_(1, ids[part, None], d_logp)
    logp = logits.gather(-1, ids[:, None]) - top - total.log()
    out = logp[:, 0], (total.log() - LN2 * weighted / total)[:, 0]
    return out if grad is None else (*out, grad)


@cache
def _real_logits() -> tuple[Tensor, object]:
    """distilgpt2's, on the licence's text. The benchmark program reads them from a file."""
    transformers, name = importlib.import_module("transformers"), "distilbert/distilgpt2"
    transformers.logging.disable_progress_bar()
    text = " ".join((ROOT / "LICENSE").read_text().split()[:512])
    ids = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids
    with torch.no_grad():
        logits = transformers.AutoModelForCausalLM.from_pretrained(name)(ids[:, :512]).logits[0]
    file = tempfile.NamedTemporaryFile()  # noqa: SIM115  # It lasts as long as the cache.
    logits.numpy().tofile(file.name)
    os.environ["LOCKSTEP_BENCH_LOGITS"] = file.name
    return logits, file


def draw_logits(rows: int, vocab: int, kind: str) -> Tensor:
    if kind == "real":
        return _real_logits()[0]
    drawn = torch.randn(min(rows, 512), vocab).mul_(0.01 if kind == "flat" else 3)
    if kind == "sorted":
        drawn[:] = drawn[0].sort().values
    if kind == "banned":  # Not -inf, which would make these formulations' entropy NaN.
        drawn[:, torch.arange(vocab) % 10 != 0] = -1e30
    return drawn if rows <= 512 else drawn.repeat(rows // 512, 1)


def _by_hand_where_live(
    live: Tensor, logits: Tensor, ids: Tensor, upstream: Tensors | None
) -> Tensors:
    own = by_hand(logits[live], ids[live], upstream and [each[live] for each in upstream])
    return [each.new_zeros(len(ids), *each.shape[1:]).index_copy_(0, live, each) for each in own]


def fastest_forms(rows: int, vocab: int, name: str, backward: bool) -> Case:
    """Those that win at the usual shape. `name` is a dtype, or such as "bf16-sliced"."""
    dtype, _, kind = name.partition("-")
    logits = draw_logits(rows, vocab, kind).to(DTYPES[dtype])
    if kind == "sliced":
        logits = F.pad(logits, (0, -vocab % 64))[:, :vocab]
    mask = (torch.arange(rows) % 128 < 64) | (kind != "half_masked")
    upstream = (torch.randn(rows) * mask, torch.randn(rows) * mask) if backward else None
    inputs = logits, torch.randint(vocab, (rows,))

    def run(form: Formulation, *more: Tensors | None) -> Tensors:
        logprobs, entropy, *grad = form(*inputs, *more)
        if kind != "half_masked":
            return logprobs, entropy, *grad
        return logprobs * mask, entropy * mask, *grad

    variants: dict[str, Formulation] = {
        "eager/by-hand": partial(run, by_hand_in_place, upstream),
        "compile/by-hand": partial(run, compiled(by_hand), upstream),
    }
    if not backward:
        variants["compile/sums"] = partial(run, compiled(by_sums))
    if kind == "half_masked":
        where_live = partial(compiled(_by_hand_where_live), mask.nonzero()[:, 0])
        variants["compile/live-rows"] = partial(run, where_live, upstream)
    return Case(variants, 1e-3 if dtype == "f32" else 1e-2)


def logprobs(rows: int, vocab: int, dtype: str, backward: bool) -> Case:
    logits = (3 * torch.randn(rows, vocab)).to(DTYPES[dtype]).requires_grad_(backward)
    ids = torch.randint(vocab, (rows,))
    upstream = (torch.randn(rows), torch.randn(rows))

    def run(fn: Formulation) -> Tensors:
        out = fn(logits, ids)
        return (*out, *torch.autograd.grad(out, logits, upstream)) if backward else out

    forms: dict[str, Formulation] = {
        "eager/log_softmax": by_log_softmax,
        "eager/sums-chunked": partial(in_chunks, by_sums),
        "compile/logsumexp": compiled(by_logsumexp),
        "compile/sums": compiled(by_sums),
    }
    variants: dict[str, Formulation] = {name: partial(run, fn) for name, fn in forms.items()}
    inputs = logits.detach(), ids, upstream if backward else None
    variants["eager/by-hand"] = partial(by_hand_in_place, *inputs)
    variants["compile/by-hand"] = partial(compiled(by_hand), *inputs)
    variants |= rivals(*inputs)
    tolerance = 1e-2 if dtype == "bf16" else 1e-3
    return Case(variants, tolerance)
