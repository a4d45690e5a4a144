"""Collectives under `torch.compile` and `make_fx`: as ops that keep their order, or not at all."""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from ._call import argument_error
from ._tracing import caller, is_recorded, parse_site, site_argument, with_own_code
from .communicator import Communicator, Ranks, by_handle

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_IS_OLD = torch.__version__ < "2.5"  # Its compiler cannot take a list that is written.
# A replay would skip the check.
_OPTIONS: dict[str, Any] = (
    {"tags": [torch.Tag.cudagraph_unsafe]} if hasattr(torch.Tag, "cudagraph_unsafe") else {}
)

with torch.inference_mode(False):
    ORDER = torch.zeros(1, device="cpu")
    """Every op claims to write this, so that no compiler drops one, merges two or swaps them."""


def _hidden_from_dynamo(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """As `torch.compiler.disable`, but with no import of Dynamo, which takes seconds."""
    disabled: Callable[Parameters, Result] = torch._disable_dynamo(function)  # type: ignore[attr-defined]

    @with_own_code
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
        if is_recorded():
            remedy = "a graph would not repeat it, so call it outside the traced function"
            raise argument_error(function.__name__, caller(), "the call", "being traced", remedy)
        return function(*arguments, **named)

    return _hidden_from_dynamo(call)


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


def _operand(argument: Any, is_written: bool) -> Any:
    """What is written is a copy, since Inductor fails on an op that writes a strided view."""
    if isinstance(argument, list):
        return [_operand(each, is_written) for each in argument]
    if not isinstance(argument, Tensor):
        return argument
    tensor = argument.detach()
    return tensor.clone(memory_format=torch.contiguous_format) if is_written else tensor


def _write_back(argument: Any, operand: Any) -> None:
    if isinstance(argument, list):
        for i in range(len(argument)):
            _write_back(argument[i], operand[i])
    else:
        argument.detach().copy_(operand)


def _find(handle: str) -> Ranks:
    return by_handle.get(handle) or dist.distributed_c10d._resolve_process_group(handle)  # type: ignore[arg-type, attr-defined]


def ordered_op(
    schema: str, result_like: Callable[..., Tensor] | None = None
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Makes `function(comm, site, ...)` an op, and returns what takes `comm, ...` and runs it.

    `schema` lists the further parameters, of which only the first may be written.
    `result_like(ranks, ...)` allocates the result, if there is one.
    """
    parameters = [each.split() for each in schema.split(", ")]
    kinds = tuple(kind for kind, _ in parameters)

    def define(function: Callable[..., Result]) -> Callable[..., Result]:
        def run(order: Tensor, handle: str, site: str, *arguments: object) -> Result:
            return function(_find(handle), parse_site(site), *arguments)

        def fake(order: Tensor, handle: str, site: str, *arguments: object) -> object:
            comm = _find(handle)
            ranks = comm.size if isinstance(comm, Communicator) else comm.size()
            return result_like(ranks, *arguments) if result_like else None

        name = function.__name__.lstrip("_")
        returns = "Tensor" if result_like else "()"
        torch.library.custom_op(
            f"lockstep::{name}",
            run,
            mutates_args=["order", *(name for kind, name in parameters if "!" in kind)],
            schema=f"(Tensor(o!) order, str comm, str site, {schema}) -> {returns}",
            **_OPTIONS,
        ).register_fake(fake)
        op = getattr(torch.ops.lockstep, name).default

        @_hidden_from_dynamo
        def eager(comm: Ranks, *arguments: object) -> Result:
            if is_recorded():
                remedy = "give a communicator or a group, and detach what is written in place"
                raise argument_error(name, caller(), "an argument", "not fit for tracing", remedy)
            return function(comm, caller(), *arguments)

        @with_own_code
        def call(comm: Ranks, *arguments: object) -> Any:
            if (
                (torch.compiler.is_compiling() or is_recorded())
                and isinstance(comm, (Communicator, dist.ProcessGroup))
                and all(_fits(arguments[i], kinds[i]) for i in range(len(kinds)))
            ):
                handle = comm._handle if isinstance(comm, Communicator) else comm.group_name
                operands = [_operand(arguments[i], "!" in kinds[i]) for i in range(len(kinds))]
                result = op(ORDER, handle, site_argument(), *operands)
                if "!" in kinds[0]:
                    _write_back(arguments[0], operands[0])
                return result
            return eager(comm, *arguments)

        return call

    return define
