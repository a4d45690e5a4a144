"""Collectives under `torch.compile` and `make_fx`: as ops that keep their order, or not at all."""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from ._call import _INNER_FOLDERS, Site, argument_error, caller, printable
from .communicator import Communicator, Ranks, by_handle

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_IS_OLD = torch.__version__ < "2.5"  # Its compiler cannot take a list that is written.

with torch.inference_mode(False):
    ORDER = torch.zeros(1, device="cpu")
    """Every op claims to write this, so that no compiler drops one, merges two or swaps them."""


def _is_recorded() -> bool:
    """Whether `make_fx`, `torch.export` or `torch.jit.trace` is recording PyTorch's ops."""
    proxy = torch._C._TorchDispatchModeKey.PROXY
    return (
        torch._C._get_dispatch_mode(proxy) is not None
        or torch._ops._get_dispatch_mode_pre_dispatch(proxy) is not None
        or torch._C._is_tracing()
    )


def _hidden_from_dynamo(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """As `torch.compiler.disable`, but with no import of Dynamo, which takes seconds."""
    disabled: Callable[Parameters, Result] = torch._disable_dynamo(function)  # type: ignore[attr-defined]

    @functools.wraps(function)
    def call(*arguments: Parameters.args, **named: Parameters.kwargs) -> Result:
        if torch.compiler.is_compiling() or "torch._dynamo" in sys.modules:
            return disabled(*arguments, **named)
        return function(*arguments, **named)

    return call


def never_traced(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """For a call whose result depends on other ranks' data in a way that no graph can hold."""

    @functools.wraps(function)
    def call(*arguments: Parameters.args, **named: Parameters.kwargs) -> Result:
        if _is_recorded():
            remedy = "a graph would not repeat it, so call it outside the traced function"
            raise argument_error(function.__name__, caller(), "the call", "being traced", remedy)
        return function(*arguments, **named)

    return _hidden_from_dynamo(call)


def _traced_site() -> tuple[str, int]:
    """The caller's line. It must be found now, since a graph runs from generated code."""
    for frame in reversed(torch._guards.TracingContext.extract_stack()):
        if not frame.filename.startswith(_INNER_FOLDERS):
            return printable(frame.filename), frame.lineno or 0
    site = caller()
    return site.file, site.line


# This is `torch.compiler.assume_constant_result`, with no import of Dynamo.
_traced_site._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _fits(argument: object, kind: str) -> bool:
    """Whether an op can take the argument. If not, the eager call words the refusal."""
    if kind.endswith("[]"):
        if not isinstance(argument, list) or (torch.compiler.is_compiling() and _IS_OLD):
            return False
        return all(_fits(each, kind[:-2]) for each in argument)
    if not isinstance(argument, Tensor):
        return not kind.startswith("Tensor")
    is_in_graph = argument.requires_grad and not argument.is_leaf and torch.is_grad_enabled()
    return not ("!" in kind and is_in_graph)


def _detached(argument: object) -> object:
    if isinstance(argument, list):
        return [each.detach() for each in argument]
    return argument.detach() if isinstance(argument, Tensor) else argument


def _find(handle: str) -> Ranks:
    return by_handle.get(handle) or dist.distributed_c10d._resolve_process_group(handle)  # type: ignore[arg-type, attr-defined]


def ordered_op(
    schema: str, result_like: Callable[..., Tensor] | None = None
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Makes `function(comm, site, ...)` an op, and returns what takes `comm, ...` and runs it.

    `schema` lists the further parameters. `result_like(ranks, ...)` allocates the result, if any.
    """
    parameters = [each.split() for each in schema.split(", ")]
    kinds = tuple(kind for kind, _ in parameters)

    def define(function: Callable[..., Result]) -> Callable[..., Result]:
        def run(order: Tensor, handle: str, file: str, line: int, *arguments: object) -> Result:
            return function(_find(handle), Site(file, line), *arguments)

        def fake(order: Tensor, handle: str, file: str, line: int, *arguments: object) -> object:
            comm = _find(handle)
            ranks = comm.size if isinstance(comm, Communicator) else comm.size()
            return result_like(ranks, *arguments) if result_like else None

        name = function.__name__.lstrip("_")
        returns = "Tensor" if result_like else "()"
        torch.library.custom_op(
            f"lockstep::{name}",
            run,
            mutates_args=["order", *(name for kind, name in parameters if "!" in kind)],
            schema=f"(Tensor(o!) order, str comm, str file, int line, {schema}) -> {returns}",
        ).register_fake(fake)
        op = getattr(torch.ops.lockstep, name).default

        @_hidden_from_dynamo
        def eager(comm: Ranks, *arguments: object) -> Result:
            if _is_recorded():
                remedy = "give a communicator or a group, and detach what is written in place"
                raise argument_error(name, caller(), "an argument", "not fit for tracing", remedy)
            return function(comm, caller(), *arguments)

        def call(comm: Ranks, *arguments: object) -> Any:
            if (
                (torch.compiler.is_compiling() or _is_recorded())
                and isinstance(comm, (Communicator, dist.ProcessGroup))
                and all(_fits(arguments[i], kinds[i]) for i in range(len(kinds)))
            ):
                handle = comm._handle if isinstance(comm, Communicator) else comm.group_name
                return op(ORDER, handle, *_traced_site(), *[_detached(x) for x in arguments])
            return eager(comm, *arguments)

        return call

    return define
