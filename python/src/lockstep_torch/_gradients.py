"""Connects calls to autograd, in the same way whether they run eagerly or as ops."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from ._call import Arguments, argument_error
from ._tracing import Site, is_in_forward_mode, is_last_plain_backward, run_in

Outputs = tuple[Any, ...]


class _NoSecondDerivative(torch.autograd.Function):
    """Unlike `once_differentiable`, it also raises if the incoming gradient is a constant."""

    @staticmethod
    def forward(ctx: Any, gradient: Tensor, call: tuple[str, Site], *_: object) -> Tensor:
        ctx.call = call
        return gradient.clone()

    @staticmethod
    def backward(ctx: Any, *_: object) -> Any:
        remedy = "it has no second derivative, so use PyTorch's own functions for this term"
        name, site = ctx.call
        raise argument_error(name, site, "the result", "differentiated twice", remedy)


def is_trained(tensor: object) -> bool:
    return torch.is_grad_enabled() and isinstance(tensor, Tensor) and tensor.requires_grad


def _scaled_in_place(saved: Sequence[Tensor | None], factor: Tensor) -> Outputs:
    if not factor.is_cpu or factor.item() != 1:
        for each in saved:
            if each is not None:
                each.mul_(factor)
    return tuple(saved)


def scaled(saved: Sequence[Tensor | None], grad_loss: Tensor, is_eager: bool) -> Outputs:
    """Gradients that the forward pass has found, times `grad_loss`. It copies only if it must."""
    if is_eager and is_last_plain_backward(grad_loss):
        return _scaled_in_place(saved, grad_loss)
    return tuple(None if each is None else each * grad_loss for each in saved)


def _times_slopes(slopes: list[Tensor | None], incoming: Tensor, is_eager: bool) -> Outputs:
    is_number = is_eager and incoming.is_cpu and incoming.dim() == 0
    if is_number and is_last_plain_backward(incoming) and math.isfinite(incoming.item()):
        return _scaled_in_place(slopes, incoming)
    # `where` gives a masked position 0 even if the incoming gradient is NaN there.
    return tuple(
        None if each is None else torch.where(each == 0, 0, each * incoming) for each in slopes
    )


class Gradient:
    """How a call's results are differentiated with respect to the arguments named in `wrt`.

    `function` takes the results' gradients by position, and returns one for each name in `wrt`.
    Results that it takes no gradient for are constants. Its keyword-only parameters say what to
    save: an argument, a result, an extra output, an argument's shape as `NAME_shape`, or whether it
    needs a gradient as `needs_NAME`. `remember` gives more of them, in an eager forward pass only,
    when the node has its edges and has saved nothing yet.

    Without a function, the call's extra outputs are its result's derivatives.
    """

    def __init__(
        self,
        wrt: str,
        function: Callable[..., Any] | None = None,
        *,
        is_differentiable: bool = False,
        remember: Callable[[Arguments], Arguments] | None = None,
    ) -> None:
        self.wrt, self.function, self.remember = tuple(wrt.split()), function, remember
        self.is_differentiable = is_differentiable
        parameters = inspect.signature(function).parameters.values() if function else ()
        self._saved = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
        self._incoming = len(parameters) - len(self._saved)
        self._wants_facts = any(x.startswith("needs_") or x.endswith("_shape") for x in self._saved)

    def attacher(
        self, name: str, outputs: tuple[str, ...], results: int
    ) -> Callable[[Outputs, Arguments, Site, bool], Outputs]:
        """Gives a function that makes the first `results` of a call's outputs differentiable."""
        varying = min(results, self._incoming) if self.function else results

        def attach(made: Outputs, arguments: Arguments, site: Site, is_eager: bool) -> Outputs:
            inputs = [arguments[each] for each in self.wrt]
            for each in inputs:
                if each is not None and (each.requires_grad or is_in_forward_mode()):
                    apply = quick_apply if is_eager else node.apply
                    attached = apply((made, arguments, site, is_eager), *inputs)
                    return *attached[:-1], *made[varying:]
            return made

        def forward(ctx: Any, call: tuple[Outputs, Arguments, Site, bool], *_: object) -> Outputs:
            made, arguments, ctx.site, ctx.is_eager = call
            needs = ctx.needs_input_grad[1:]
            ctx.set_materialize_grads(False)
            # An empty output, by which a second derivative reaches this node, and so is not pruned.
            link = made[0].new_empty(0)
            if self.function is None:
                slopes = zip(made[results:], needs, strict=False)
                saved = [slope if needed else None for slope, needed in slopes]
            else:
                arguments.update(zip(outputs, made, strict=False))
                if self.remember and ctx.is_eager:
                    arguments |= self.remember(arguments)
                saved = self._save(ctx, arguments, needs)
            ctx.save_for_backward(link, *saved)
            return *made[:varying], link

        def backward(ctx: Any, *incoming: Tensor | None) -> Outputs:
            needs, incoming = ctx.needs_input_grad[1:], incoming[:-1]
            if all(each is None for each in incoming):
                return (None,) * (1 + len(needs))
            link, *saved = ctx.saved_tensors
            if self.is_differentiable or not torch.is_grad_enabled():
                found = self._gradients(ctx, saved, incoming)
            else:
                with torch.no_grad():
                    found = self._gradients(ctx, saved, incoming)
                guard = _NoSecondDerivative.apply
                found = tuple(
                    None if each is None else guard(each, (name, ctx.site), link, *incoming)
                    for each in found
                )
            return None, *[x if needed else None for x, needed in zip(found, needs, strict=True)]

        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        node: Any = type(name.title().replace("_", ""), (torch.autograd.Function,), methods)
        # This skips only the support for `torch.func`, under which no call is eager.
        quick_apply = cast(Any, super(torch.autograd.Function, node)).apply
        return attach

    def _save(self, ctx: Any, known: Arguments, needs: tuple[bool, ...]) -> list[Tensor | None]:
        for name, needed in zip(self.wrt, needs, strict=True) if self._wants_facts else ():
            shape = None if known[name] is None else known[name].shape
            known[f"needs_{name}"], known[f"{name}_shape"] = needed, shape
        options = {name: known[name] for name in self._saved if name in known}
        tensors = {name: each for name, each in options.items() if isinstance(each, Tensor)}
        ctx.options = options | dict.fromkeys(tensors)
        ctx.tensor_names = tuple(tensors)
        return [*tensors.values()]

    def _gradients(self, ctx: Any, tensors: list[Any], incoming: Outputs) -> Outputs:
        if self.function is None:
            return _times_slopes(tensors, incoming[0], ctx.is_eager)
        saved = ctx.options | dict(zip(ctx.tensor_names, tensors, strict=True))
        found = run_in(("backward", ctx.site), self.function, *incoming, **saved)
        return found if isinstance(found, tuple) else (found,)
