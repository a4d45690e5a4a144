"""Derives a `torch.library` op from a function that makes a `Call`.

The annotations give the schema, and the body is the kernel. The body is the fake kernel too, since
there a `Call` only allocates. An eager call on plain tensors skips the dispatcher.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar, cast, get_args

import torch
from torch import Tensor

from . import _native
from ._call import Arguments, Call, Stats, argument_error
from ._count import TokenCount
from ._fields import Parameter
from ._gradients import Gradient, Outputs
from ._handles import stats_of
from ._ordered import ORDER, _hidden_from_dynamo
from ._scalars import refuse_scalars
from ._tracing import (
    Site,
    Stage,
    caller,
    is_in_backward,
    is_in_forward_mode,
    is_watched,
    parse_site,
    run_in,
    site_argument,
    stage,
    untraced,
    with_own_code,
)
from .communicator import LOCAL

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_LIBRARY = torch.library.Library("lockstep", "DEF")
# A replay would skip what a kernel does on the host, such as a collective's check.
_TAGS = tuple(
    getattr(torch.Tag, name)
    for name in ("pt2_compliant_tag", "cudagraph_unsafe")
    if hasattr(torch.Tag, name)
)


def with_extras(result: Result, *extras: Tensor | None) -> Result:
    """A body's result, and the outputs that only its backward pass gets."""
    return cast(Result, (*_flat(result), *extras))


def _flat(result: object) -> Outputs:
    if isinstance(result, TokenCount):
        return (result._counts,)
    return result if isinstance(result, tuple) else (result,)


def _register(name: str, kernel: Callable[..., Any], key: str) -> None:
    """After a graph break at an op, Dynamo would go on to trace its kernels."""
    _LIBRARY.impl(name, _hidden_from_dynamo(lambda *fields: kernel(*fields)), key)


def _define(
    name: str,
    fields: list[str],
    outputs: int,
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
) -> Any:
    returns = ", ".join(["Tensor"] * outputs)
    _LIBRARY.define(f"{name}({', '.join(fields)}) -> ({returns})", tags=_TAGS)
    _register(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"lockstep::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.lockstep, name).default


def _add_stats(handle: Tensor, sums: Tensor, turn: Tensor, site: str) -> Tensor:
    if not is_in_backward():
        run_in(("kernel", parse_site(site)), _add_sums, handle, sums)
    return turn.clone()


def _add_sums(handle: Tensor, sums: Tensor) -> None:
    with Call("add_stats", {"stats": stats_of(handle), "sums": sums}) as call:
        call.require_tensor("sums", sums)
        call.require_stats(call.arguments["stats"], object)
        call.run(_native.add_sums)


_ADD_STATS = _define(
    "add_stats",
    ["Tensor stats", "Tensor sums", "Tensor turn", "str site"],
    1,
    _add_stats,
    lambda handle, sums, turn, site: turn.clone(),
)


def _sums_of(stats: Stats, beside: Tensor) -> Tensor:
    with Call("write_sums", {"stats": stats}) as call:
        sums = call.require_tensor("sums", beside).new_empty(
            _native.words_of(stats), dtype=torch.int64
        )
        call.run(_native.write_sums, sums=sums)
    return sums


def _autocast(value: object) -> object:
    """As autocast treats an operand of a matrix product."""
    if not isinstance(value, Tensor) or not (value.is_cpu or value.is_cuda):
        return value
    is_eligible = value.is_floating_point() and value.dtype != torch.float64
    if is_eligible and torch.is_autocast_enabled(value.device.type):
        return value.to(torch.get_autocast_dtype(value.device.type))
    return value


class _Op:
    """The op takes the function's arguments, then `turn` if it communicates, then `site`.

    It returns the function's results, its extra outputs, its sums if it takes `stats`, and the next
    turn if it communicates. An empty tensor stands for an output that is not wanted.

    The turn is `ORDER`, to which the next one is written back. That orders the op as if it wrote
    `ORDER` itself, which an op with a gradient may not. `LOCAL` has no peers, so it takes no turn.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        outputs: tuple[str, ...],
        gradient: Gradient | None,
        autocast: tuple[str, ...],
    ) -> None:
        name, signature = function.__name__.lstrip("_"), inspect.signature(function)
        listed = signature.parameters.values()
        self.body, self.gradient, self.autocast = function, gradient, autocast
        self.parameters = tuple(Parameter(each.name, each.annotation) for each in listed)
        self.positional = tuple(each.name for each in listed if each.kind is not each.KEYWORD_ONLY)
        self.numbers = {each.name for each in self.parameters if each.members == (float,)}
        self.defaults = {
            each.name: each.default for each in listed if each.default is not each.empty
        }

        returned = signature.return_annotation
        members = getattr(returned, "_fields", None) or get_args(returned)
        self.results = len(members) or 1
        self.result_type = None if returned is Tensor or get_args(returned) else returned
        self.takes_stats = "stats" in signature.parameters
        groups = [each for each in ("comm", "shard", "context") if each in signature.parameters]
        self.communicates = bool(groups) and not name.endswith("_grad")  # Autograd orders those.

        fields = [field for each in self.parameters for field in each.schema]
        self.field_names = [field.split()[1] for field in fields]
        self.handle_places = tuple(self.field_names.index(each) for each in groups)
        self.op = _define(
            name,
            [*fields, *["Tensor? turn"] * self.communicates, "str site"],
            max(len(outputs), self.results) + self.takes_stats + self.communicates,
            functools.partial(self._kernel, "kernel"),
            functools.partial(self._kernel, "fake"),
        )
        if gradient:
            self.attach = gradient.attacher(name, outputs, self.results)
        _register(name, self._autograd_kernel, "Autograd")
        for key in ("AutocastCPU", "AutocastCUDA") if autocast else ():
            _register(name, functools.partial(self._autocast_kernel, key), key)

    def eager(self, args: tuple[Any, ...], named: Arguments) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return untraced(self.eager, (args, named), {})
        if "stats" in named and is_in_backward():
            named["stats"] = None
        if self.autocast:
            places = [i for i, name in enumerate(self.positional) if name in self.autocast]
            args = tuple(_autocast(x) if i in places else x for i, x in enumerate(args))
            named |= {name: _autocast(named[name]) for name in self.autocast if name in named}
        site = caller(3)
        if self.gradient and torch.is_grad_enabled():
            for name in self.numbers.intersection(named):
                if isinstance(named[name], Tensor) and named[name].requires_grad:
                    remedy = "it would get no gradient, so apply it yourself, or give .detach()"
                    value = "a tensor that requires grad"
                    raise argument_error(self.body.__name__.lstrip("_"), site, name, value, remedy)
        result = self._run(("call", site), args, named)
        if self.gradient is None:
            return result
        outputs = _flat(result)
        if torch.is_grad_enabled() or is_in_forward_mode():
            arguments = self.defaults | named
            arguments.update(zip(self.positional, args, strict=False))
            outputs = self.attach(outputs, arguments, site, True)
        return self._result(outputs)

    def _run(self, entered: Stage, args: tuple[Any, ...], named: Arguments) -> Any:
        token = stage.set(entered)
        try:
            return self.body(*args, **named)
        except TypeError as error:
            refuse_scalars(self.body, args, named, error)
            raise
        finally:
            stage.reset(token)

    def dispatch(self, args: tuple[Any, ...], named: Arguments) -> Any:
        """Dynamo traces this. Arguments that do not fit the schema go to the eager call."""
        fields = self._pack(args, named)
        if fields is None:
            return self.eager(args, named)
        site = site_argument()
        has_peers = [fields[at] not in (None, LOCAL._handle) for at in self.handle_places]
        takes_turn = self.communicates and any(has_peers)
        if self.communicates:
            fields.append(ORDER if takes_turn else None)
        outputs = self.op(*fields, site)
        outputs = outputs if isinstance(outputs, (tuple, list)) else (outputs,)
        if takes_turn:
            ORDER.copy_(outputs[-1])
        if self.takes_stats and named.get("stats") is not None:
            sums = outputs[-2 if self.communicates else -1]
            ORDER.copy_(_ADD_STATS(named["stats"]._handle, sums, ORDER, site))
        return self._result(outputs)

    def _result(self, outputs: Sequence[Any]) -> Any:
        if self.result_type is not None:
            return self.result_type(*outputs[: self.results])
        return outputs[0] if self.results == 1 else tuple(outputs[: self.results])

    def _pack(self, args: tuple[Any, ...], named: Arguments) -> list[Any] | None:
        fields: list[Any] = []
        used = 0
        for index, parameter in enumerate(self.parameters):
            if index < min(len(args), len(self.positional)):
                value, used = args[index], used + 1
            elif parameter.name in named:
                value, used = named[parameter.name], used + 1
            elif parameter.name in self.defaults:
                value = self.defaults[parameter.name]
            else:
                return None
            packed = parameter.pack(value)
            if packed is None:
                return None
            fields.extend(packed)
        return fields if used == len(args) + len(named) else None

    def _unpack(self, fields: Sequence[Any]) -> Arguments:
        arguments = {}
        for parameter in self.parameters:
            count = len(parameter.schema)
            arguments[parameter.name], fields = parameter.unpack(fields[:count]), fields[count:]
        return arguments

    def _kernel(self, name: Any, *fields: Any) -> Any:
        outputs = run_in((name, parse_site(fields[-1])), self._outputs, fields)
        return outputs if len(outputs) > 1 else outputs[0]

    def _outputs(self, fields: Sequence[Any]) -> Outputs:
        arguments = self._unpack(fields)
        made = list(_flat(self._run(stage.get(), (), arguments)))
        first = next(each for each in made if each is not None)
        if self.takes_stats:
            stats = arguments["stats"]
            made.append(None if stats is None else _sums_of(stats, first))
        if self.communicates:
            made.append(None if fields[-2] is None else fields[-2].clone())
        return tuple(first.new_empty(0) if each is None else each for each in made)

    def _autograd_kernel(self, *fields: Any) -> Any:
        with torch.no_grad(), torch._C._AutoDispatchBelowAutograd():
            outputs = _flat(self.op(*fields))
        if self.gradient and (torch.is_grad_enabled() or is_in_forward_mode()):
            arguments = run_in(("call", None), self._unpack, fields)
            attached = self.attach(outputs, arguments, parse_site(fields[-1]) or Site("", 0), False)
            outputs = (*attached[: self.results], *outputs[self.results :])
        return outputs if len(outputs) > 1 else outputs[0]

    def _autocast_kernel(self, key: str, *fields: Any) -> Any:
        places = [self.field_names.index(name) for name in self.autocast]
        cast_fields = [_autocast(x) if i in places else x for i, x in enumerate(fields)]
        keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key))
        with torch._C._ExcludeDispatchKeyGuard(keys):
            return self.op(*cast_fields)


def torch_op(
    outputs: str = "", gradient: Gradient | None = None, *, autocast: str = ""
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Makes a function the op `torch.ops.lockstep.NAME`, and checks its scalars.

    A differentiable function names its `outputs`: its results, then those of `with_extras`.
    `autocast` names the operands of a matrix product.
    """

    def decorate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        op = _Op(function, tuple(outputs.split()), gradient, tuple(autocast.split()))

        @with_own_code
        @functools.wraps(function)
        def call(*args: Any, **named: Any) -> Any:
            if torch.compiler.is_dynamo_compiling() or is_watched(
                {*map(type, args), *map(type, named.values())}
            ):
                return op.dispatch(args, named)
            return op.eager(args, named)

        return call

    return decorate
