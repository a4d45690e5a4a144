"""Log-probs by oneDNN and by JAX, where they are installed."""

import ctypes
import importlib
import importlib.util
import os
import sys
from ctypes import byref, c_int64, c_void_p
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from .case import Formulation, Tensors


@cache
def _onednn() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libdnnl.so.3")
    except OSError as error:
        remedy = "conda-forge's `onednn`, with its lib folder in LD_LIBRARY_PATH"
        print(f"Skipped oneDNN: it needs {remedy} ({error}).", file=sys.stderr)
        return None


def by_onednn(dnnl: ctypes.CDLL, logits: Tensor, ids: Tensor) -> Formulation:
    """Log-softmax, with no entropy. A row at a time into one buffer beats the whole tensor."""

    def made(name: str, *args: object) -> c_void_p:
        handle = c_void_p()
        if status := getattr(dnnl, f"dnnl_{name}")(byref(handle), *args):
            unimplemented = 3
            kind = NotImplementedError if status == unimplemented else RuntimeError
            raise kind(f"dnnl_{name} gave status {status}")
        return handle

    # The numbers of dnnl_types.h.
    cpu, in_order, inference, log_softmax, source, destination = 1, 1, 96, 0x30001, 1, 17
    codes = {torch.bfloat16: 2, torch.float32: 3}
    dnnl.omp_set_num_threads(torch.get_num_threads())
    engine = made("engine_create", cpu, c_int64(0))
    stream = made("stream_create", engine, in_order)
    out, shape = torch.empty(logits.shape[1]), (c_int64 * 12)(1, logits.shape[1])
    layouts = [
        made("memory_desc_create_with_strides", 2, shape, codes[each.dtype], None)
        for each in (logits, out)
    ]
    plan = made(
        "softmax_forward_primitive_desc_create", engine, inference, log_softmax, *layouts, 1, None
    )
    primitive = made("primitive_create", plan)

    def memory(layout: c_void_p, row: Tensor) -> c_void_p:
        return made("memory_create", layout, engine, c_void_p(row.data_ptr()))

    written = memory(layouts[1], out)
    calls = [
        ((c_void_p * 4)(source, memory(layouts[0], row), destination, written), int(token))
        for row, token in zip(logits, ids, strict=True)
    ]
    values = out.numpy()

    def run(_kept_alive: Tensor = logits) -> Tensors:
        picked = []
        for arguments, token in calls:
            dnnl.dnnl_primitive_execute(primitive, stream, 2, arguments)
            picked.append(values.item(token))
        return (torch.tensor(picked),)

    return run


@cache
def _jax() -> Any:
    if importlib.util.find_spec("jax") is None:
        print("Skipped JAX: it needs `pip install jax`.", file=sys.stderr)
        return None
    arena_max = -8
    ctypes.CDLL(None).mallopt(arena_max, 1)  # Or its threads' temporaries cost page faults.
    # It starts a thread for each core that it may use.
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[: torch.get_num_threads()])
    jax = importlib.import_module("jax")
    jax.config.update("jax_platforms", "cpu")
    jax.numpy.zeros(1).block_until_ready()
    os.sched_setaffinity(0, cores)
    return jax


def by_jax(jax: Any, logits: Tensor, ids: Tensor, upstream: Tensors | None) -> Formulation:
    """As `by_hand`, four rows at a time, so that the temporaries stay in cache."""
    jnp = jax.numpy

    def of_row(operands: Any) -> Any:
        row, token, *incoming = operands
        shifted = row.astype("float32") - row.max()
        e = jnp.exp(shifted)
        total = e.sum()
        mean = (e * shifted).sum() / total
        out = shifted[token] - jnp.log(total), jnp.log(total) - mean
        if not incoming:
            return out
        d_logp, d_entropy = incoming
        grad = e * ((d_entropy * (mean - shifted) - d_logp) / total)
        # Returned as integers, since XLA's loop over bf16 outputs is many times slower.
        return *out, grad.at[token].add(d_logp).astype(row.dtype).view(f"int{8 * row.itemsize}")

    mapped = jax.jit(lambda *operands: jax.lax.map(of_row, operands, batch_size=4))
    arrays = [jnp.from_dlpack(each) for each in (logits, ids.int(), *(upstream or ()))]

    def run() -> Tensors:
        logprobs, entropy, *grad = map(from_dlpack, jax.block_until_ready(mapped(*arrays)))
        return logprobs, entropy, *(each.view(logits.dtype) for each in grad)

    return run


def rivals(logits: Tensor, ids: Tensor, upstream: Tensors | None) -> dict[str, Formulation]:
    found = {}
    if upstream is None and (dnnl := _onednn()):
        try:
            found["oneDNN/no-entropy"] = by_onednn(dnnl, logits, ids)
        except NotImplementedError:
            print(f"Skipped oneDNN: it has no {logits.dtype} at this SIMD level.", file=sys.stderr)
    if jax := _jax():
        found["JAX/by-hand"] = by_jax(jax, logits, ids, upstream)
    return found
