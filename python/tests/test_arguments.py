"""Each function's signature against its field list in python/native, which reads it by name."""

import gc
import inspect
import typing
import weakref

import pytest
import torch

import lockstep_torch as ls

SHAPE = (2, 3)
INDICES = {"tokens", "indices"}
LOGITS = {"logits", "ref_logits", "hidden", "teacher_logits", "teacher_hidden"}
MATRICES = {"table", "weight", "teacher_weight"}
PER_ROW = {
    "scores",
    *("dpo_loss.chosen", "dpo_loss.rejected", "ref_chosen", "ref_rejected"),
    *("drop_stale_rows.advantages", "spread_to_tokens.values"),
}
NUMBERS = {"beta", "cap", "end_tokens", "limit", "normalizer", "quantile", "rows", "size", "steps"}
NOT_NATIVE = {"overwrite_logits", "sum_grad_hidden"}  # Python takes their truth values.
READ_IN_BACKWARD = {"sharded_embed.padding_index"}
NEEDS_MORE = {"check_embeddings", "connect", "connect_over", "install"}
FUNCTIONS = [
    name for name in ls.__all__ if inspect.isfunction(getattr(ls, name)) and name not in NEEDS_MORE
]


def parameters_of(function):
    return inspect.signature(getattr(ls, function)).parameters


def valid_value(function, name):
    if name in NUMBERS:
        return 1
    if name in INDICES:
        return torch.randint(4, SHAPE)
    if name in ("mask", "masks"):
        return None if function == "dpo_loss" else torch.ones(SHAPE, dtype=torch.bool)
    if name in LOGITS:
        return torch.randn(*SHAPE[: 1 if function == "sample_tokens" else 2], 4)
    if name in MATRICES:
        return torch.randn(4, 4)
    if name in PER_ROW or f"{function}.{name}" in PER_ROW:
        return torch.randn(SHAPE[0])
    others = {
        "comm": ls.LOCAL,
        "shard": ls.VocabShard(ls.LOCAL, 0, 4),
        "stats": ls.LossStats(),
        "models": [ls.ModelLimits("actor", 4)],
        "condition": True,
        "name": "step",
        "value": 1,
        "lengths": [3, 1],
        "metrics": {"loss": 1},
        "rollouts": torch.arange(SHAPE[0]),
        "plan": ls.balance_by_count(ls.LOCAL, SHAPE[0]),
        "tensors": [torch.ones(2)],
        "parameters": [torch.ones(2, requires_grad=True)],
    }
    return others.get(name, torch.rand(SHAPE))


def valid_arguments(function):
    required = [name for name, x in parameters_of(function).items() if x.default is x.empty]
    more = {
        "value_loss": {"old_values": torch.rand(SHAPE)},
        "group_advantages": {"group_size": 2},
        "sample_tokens": {"row_ids": torch.arange(2)},
        "sample_tokens_and_kept": {
            "logits": torch.randn(2, 4),
            "room": 4,
            "row_ids": torch.arange(2),
        },
        "logits_loss": {"logits": torch.randn(*SHAPE, 4, requires_grad=True)},
        "linear_loss": {"weight": torch.randn(4, 4, requires_grad=True)},
        "logprobs_at": {"tokens": torch.randint(4, (*SHAPE, 2))},
        "linear_logprobs_at": {"tokens": torch.randint(4, (*SHAPE, 2))},
        "restore_padding": {"values": torch.rand(6), "cu_seqlens": torch.tensor([0, 3, 6])},
    }
    return {name: valid_value(function, name) for name in required} | more.get(function, {})


def choices_of(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [choice for each in typing.get_args(annotation) for choice in choices_of(each)]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_every_argument_is_read(function):
    """An option that the field list lacked would be ignored, whatever its value."""
    call, arguments = getattr(ls, function), valid_arguments(function)
    call(**arguments)
    for name in parameters_of(function).keys() - NOT_NATIVE:
        if f"{function}.{name}" in READ_IN_BACKWARD:
            continue
        with pytest.raises((ls.ArgumentError, TypeError)):
            call(**arguments | {name: object()})
            pytest.fail(f"{function} ignores {name}")


@pytest.mark.parametrize("function", FUNCTIONS)
def test_the_annotations_list_the_choices_that_the_module_takes(function):
    for name, parameter in parameters_of(function).items():
        if choices := choices_of(parameter.annotation):
            with pytest.raises(ls.ArgumentError, match=rf"give one of {', '.join(choices)} \("):
                getattr(ls, function)(**valid_arguments(function) | {name: "other"})


@pytest.mark.parametrize("function", sorted(set(FUNCTIONS) - {"all_reduce", "broadcast"}))
def test_a_result_keeps_no_argument_alive_except_through_autograd(function):
    arguments = valid_arguments(function)
    for name, value in arguments.items():
        if isinstance(value, torch.Tensor) and value.is_floating_point():
            arguments[name] = value.requires_grad_().clone()
    references = [weakref.ref(x) for x in arguments.values() if isinstance(x, torch.Tensor)]
    value = None
    gc.disable()  # A reference cycle would hold a GPU's memory until a collection.
    try:
        with torch.autograd.graph.saved_tensors_hooks(lambda _: None, lambda _: None):
            result = getattr(ls, function)(**arguments)
        del arguments
        assert [x() for x in references] == [None] * len(references), result
    finally:
        gc.enable()
