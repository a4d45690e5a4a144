"""Each call as a `torch.library` op. The eager call, which other tests check, is the reference."""

import inspect
import os

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode

import lockstep_torch as ls
from op_cases import cases, tensors_of, with_gradients

# Fake tensors add a device. If autograd starts after that, it refuses the other tests' forks.
torch.ones((), requires_grad=True).backward()

NAMES = list(cases())
large = pytest.mark.skipif(
    os.environ.get("LOCKSTEP_LARGE_TESTS") != "1", reason="slow; set LOCKSTEP_LARGE_TESTS=1"
)
BACKENDS = ["aot_eager", pytest.param("inductor", marks=large)]


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch._dynamo.reset()
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        yield


def same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "lockstep":
            self.calls.append((op, args))
        return op(*args, **kwargs or {})


def test_the_cases_cover_every_op():
    with Recorder() as recorder:
        for function, arguments in cases().values():
            with_gradients(function(**arguments), arguments)
        ls.aggregate_loss(torch.ones(1, 1), mask=None, normalizer=1, stats=ls.LossStats())
    defined = {x for x in torch._C._dispatch_get_all_op_names() if x.startswith("lockstep::")}
    collectives = {"barrier", "all_reduce", "all_reduce_coalesced", "broadcast", "all_gather"}
    assert {op.name() for op, _ in recorder.calls} == defined - {
        f"lockstep::{x}" for x in collectives
    }


@pytest.mark.parametrize("compiles", [False, pytest.param(True, marks=large)])
@pytest.mark.parametrize("name", NAMES)
def test_opcheck(name, compiles):
    function, arguments = cases()[name]
    with Recorder() as recorder:
        actual = with_gradients(function(**arguments), arguments)
    same(actual, with_gradients(function(**arguments), arguments))
    assert recorder.calls[0][0].name() == f"lockstep::{name}"
    quick = ["test_schema", "test_autograd_registration", "test_faketensor"]
    for op, fields in recorder.calls:
        if op.name().endswith("_grad"):
            fields = [x.detach() if torch.is_tensor(x) else x for x in fields]
        checks = ["test_aot_dispatch_dynamic"] if compiles else quick
        torch.library.opcheck(op, tuple(fields), test_utils=checks)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", NAMES)
def test_one_graph_serves_every_shape(name, backend):
    function = getattr(ls, name)
    compiled = torch.compile(lambda x: function(**x), backend=backend, fullgraph=True, dynamic=True)
    for again, shape in enumerate([(3, 5), (6, 7)]):
        arguments = cases(*shape)[name][1]
        with torch._dynamo.config.patch(error_on_recompile=bool(again)):
            actual = with_gradients(compiled(arguments), arguments)
        same(actual, with_gradients(function(**arguments), arguments))


def over_tensors(name):
    """The case as a function of its tensors alone, and two sets of them."""
    function, arguments = cases()[name]
    names = [key for key, value in arguments.items() if torch.is_tensor(value)]

    def call(*tensors):
        return tensors_of(function(**arguments | dict(zip(names, tensors, strict=True))))

    return call, *([each[key] for key in names] for each in (arguments, cases()[name][1]))


@pytest.mark.parametrize("name", NAMES)
def test_make_fx_records_the_call_and_its_gradient(name):
    call, first, second = over_tensors(name)

    def step(*tensors):
        return with_gradients(call(*tensors), dict(enumerate(tensors)))

    same(make_fx(step)(*first)(*second), step(*second))


@pytest.mark.parametrize("strict", [False, pytest.param(True, marks=large)])
def test_export(strict):
    class Step(torch.nn.Module):
        def forward(self, logits, tokens, mask):
            logprobs = ls.token_logprobs(logits, tokens, mask=mask)
            advantages = ls.whiten(ls.LOCAL, logprobs.exp(), mask=mask)
            count = ls.count_tokens(ls.LOCAL, mask)
            old = logprobs.detach() + 0.1
            return ls.policy_loss(
                logprobs, old_logprobs=old, advantages=advantages, mask=mask, normalizer=count
            )

    first, second = (
        (torch.randn(2, 6, 5), torch.randint(5, (2, 6)), torch.rand(2, 6) < 0.6) for _ in range(2)
    )
    same(torch.export.export(Step(), first, strict=strict).module()(*second), Step()(*second))


def test_fake_tensors_and_subclasses_take_the_op():
    first, second, tokens = torch.randn(2, 3, 5), torch.randn(2, 3, 5), torch.randint(5, (2, 3))
    both = ls.token_logprobs(TwoTensor(first, second), tokens)
    same([both.a, both.b], [ls.token_logprobs(x, tokens) for x in (first, second)])
    with FakeTensorMode() as mode:
        fake = ls.token_logprobs(mode.from_tensor(first).bfloat16(), mode.from_tensor(tokens))
    assert (fake.shape, fake.dtype) == ((2, 3), torch.float32)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_compiled_error_keeps_its_type_its_fields_and_the_line(backend):
    line = inspect.currentframe().f_lineno + 4

    @torch.compile(backend=backend, fullgraph=True)
    def score(logits, tokens):
        return ls.token_logprobs(logits, tokens, name="head").sum()

    logits, tokens = torch.randn(2, 3, 5, requires_grad=True), torch.zeros(2, 3, dtype=torch.int64)
    loss = score(logits, tokens)
    tokens.data[1, 2] = 9  # Behind autograd's back.
    for operation, fail in [
        ("token_logprobs", lambda: score(logits, tokens)),
        ("token_logprobs_grad", loss.backward),
    ]:
        with pytest.raises(ls.IndexOutOfRange) as raised:
            fail()
        error = raised.value
        assert (error.operation, error.file, error.line) == (operation, "test_ops.py", line)
        assert (error.row, error.column, error.value) == (1, 2, 9)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"cap": True}, "cap is True; give a number"), ({"mask": [1]}, "mask is of type list")],
)
def test_a_compiled_call_refuses_what_an_eager_one_does(change, message):
    compiled = torch.compile(lambda x: ls.soft_cap(x, **{"cap": 2, **change}), backend="eager")
    with pytest.raises(ls.ArgumentError, match=message) as raised:
        compiled(torch.ones(2, 3, 4))
    assert raised.value.file == "test_ops.py"


def test_forward_mode_is_refused_and_not_taken_for_zero():
    values = torch.ones(2, 3)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        ls.sum_tokens(forward_ad.make_dual(values, values), mask=None)


def test_a_tensor_gives_a_changing_weight_without_a_new_graph():
    logprobs, ref = torch.randn(2, 2, 3)
    compiled = torch.compile(ls.kl_rewards, backend="eager", fullgraph=True)
    for again, beta in enumerate([0.25, 0.5]):
        with torch._dynamo.config.patch(error_on_recompile=bool(again)):
            rewards = compiled(logprobs, ref_logprobs=ref, mask=None, beta=torch.tensor(beta))
        torch.testing.assert_close(rewards, beta * (ref - logprobs))


@pytest.mark.filterwarnings("error:Dynamo does not know how to trace")
def test_dynamo_stays_out_of_an_op_at_which_it_breaks_the_graph():
    values = torch.randn(2, 3)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=False):
        packed, _ = torch.compile(lambda x: ls.remove_padding(x, mask=x > 0), backend="eager")(
            values
        )
    same(packed, values[values > 0])


def test_a_compiled_seed_may_pass_int64():
    def draw(logits):
        return ls.sample_tokens(logits, row_ids=torch.arange(len(logits)), seed=2**64 - 3).tokens

    logits = torch.zeros(20, 50)
    same(torch.compile(draw, backend="eager", fullgraph=True)(logits), draw(logits))


def test_a_compiled_backward_pass_leaves_the_logits_alone():
    def score(logits, tokens):
        return ls.token_logprobs(logits, tokens, overwrite_logits=True).sum()

    source, tokens = torch.randn(2, 3, 5, requires_grad=True), torch.randint(5, (2, 3))
    logits = source * 2
    torch.compile(score, backend="aot_eager", fullgraph=True)(logits, tokens).backward()
    same(logits, source * 2)
    same(source.grad, torch.autograd.grad(score(source * 2, tokens), source)[0])


@pytest.mark.parametrize("hidden_dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("way", ["eager", "compiled", "op"])
def test_autocast_casts_as_for_a_linear_layer(way, hidden_dtype):
    hidden, layer = torch.randn(2, 3, 16).to(hidden_dtype), torch.nn.Linear(16, 50, bias=False)
    inputs, tokens = (hidden.requires_grad_(), layer.weight), torch.randint(50, (2, 3))

    def score(hidden, weight):
        return ls.linear_logprobs(hidden, weight, tokens)[0]

    ways = {
        "eager": lambda: score,
        "compiled": lambda: torch.compile(score, backend="aot_eager", fullgraph=True),
        "op": lambda: make_fx(score)(hidden.detach().float(), layer.weight.detach()),
    }
    chosen = ways[way]()
    with torch.autocast("cpu", torch.bfloat16):
        actual = chosen(*inputs)
        expected = layer(hidden).float().log_softmax(2).gather(2, tokens[..., None])[..., 0]
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-5)  # Float32 differs by 1e-3.
    ours, theirs = (torch.autograd.grad(each.sum(), inputs) for each in (actual, expected))
    torch.testing.assert_close(ours, theirs, rtol=0.02, atol=0.02)
