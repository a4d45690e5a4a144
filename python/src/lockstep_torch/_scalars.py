"""Turns the `TypeError` of a scalar argument into an `ArgumentError` that gives a remedy."""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, ParamSpec, SupportsFloat, SupportsIndex, TypeVar, get_args

from torch import Tensor

from ._call import argument_error
from ._tracing import caller, with_own_code

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_ACCEPTED: dict[object, tuple[type, str]] = {
    float: (SupportsFloat, "a number"),
    int: (SupportsIndex, "a whole number"),
    bool: (bool, "True or False"),
    str: (str, "a string"),
}


def is_int64(value: object) -> bool:
    return isinstance(value, SupportsIndex) and -(2**63) <= operator.index(value) < 2**63


def _remedy(annotation: object, value: object) -> str | None:
    """The remedy if `value` does not fit a scalar annotation such as `float | None`, else None."""
    kind, *others = get_args(annotation) or [annotation]
    if kind not in _ACCEPTED or (value is None and type(None) in others):
        return None
    accepted, words = _ACCEPTED[kind]
    if isinstance(value, bool) and kind is not bool:
        return f"give {words}"
    if isinstance(value, Tensor) and value.numel() != 1:
        return f"give {words}"
    if kind is int and isinstance(value, int) and not is_int64(value):
        return "give a whole number that fits in an int64"
    return None if isinstance(value, accepted) else f"give {words}"


def refuse_scalars(
    function: Callable[..., object],
    arguments: tuple[object, ...],
    named: dict[str, Any],
    error: TypeError,
) -> None:
    """Checks the arguments against the annotations, after a call has raised a `TypeError`."""
    parameters = inspect.signature(function).parameters
    given = dict(zip(parameters, arguments, strict=False)) | named
    for name, parameter in parameters.items():
        takes_tensor = Tensor in get_args(parameter.annotation)
        if takes_tensor and isinstance(given.get(name), Tensor) and f" {name} " not in str(error):
            continue
        if name in given and (remedy := _remedy(parameter.annotation, given[name])):
            operation = function.__qualname__
            raise argument_error(operation, caller(), name, repr(given[name]), remedy) from None


def checks_scalars(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """For a call that is no op. It adds `refuse_scalars` to the function."""

    @with_own_code
    @functools.wraps(function)
    def call(*arguments: Parameters.args, **named: Parameters.kwargs) -> Result:
        try:
            return function(*arguments, **named)
        except TypeError as error:
            refuse_scalars(function, arguments, named, error)
            raise

    return call
