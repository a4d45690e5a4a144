"""`logits_loss` and `linear_loss`, against plain PyTorch and against the calls that they join."""

import inspect

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import lockstep_torch as ls
import reference
from reference import close, leaf

VOCAB, FEATURES = 37, 8
FORMS = pytest.mark.parametrize("multiplies", [False, True], ids=["logits", "linear"])


class Case:
    """Logits, or hidden states with a weight and a bias, and the rest of a loss's arguments."""

    def __init__(self, mask, multiplies, dtype=torch.float32):
        linear = [(*mask.shape, FEATURES), (VOCAB, FEATURES), (VOCAB,)]
        shapes = linear if multiplies else [(*mask.shape, VOCAB)]
        self.inputs = [torch.randn(shape).to(dtype).requires_grad_() for shape in shapes]
        self.multiplies, self.mask = multiplies, mask
        self.tokens = torch.randint(VOCAB, mask.shape)
        self.old = (self.plain()[0].detach() + 0.3 * torch.randn(mask.shape)).float()
        self.advantages = torch.randn(mask.shape)

    def plain(self, inputs=None):
        logits, *head = inputs or map(leaf, self.inputs)
        logs = ((logits @ head[0].T + head[1] if head else logits) / 0.8).log_softmax(2)
        return logs.gather(2, self.tokens[..., None])[..., 0], -(logs.exp() * logs).sum(2)

    def _call(self, of_logits, of_hidden, inputs, **named):
        first, *head = inputs or self.inputs
        named = {"tokens": self.tokens, "mask": self.mask, "temperature": 0.8, **named}
        if self.multiplies:
            return of_hidden(first, head[0], bias=head[1], **named)
        return of_logits(first, **named)

    def _loss(self):
        count = ls.count_tokens(ls.LOCAL, self.mask)
        return {"old_logprobs": self.old, "advantages": self.advantages, "normalizer": count}

    def fused(self, inputs=None, **options):
        return self._call(ls.logits_loss, ls.linear_loss, inputs, **{**self._loss(), **options})

    def separate(self, kept=None, **options):
        scores = ls.token_logprobs_and_entropy, ls.linear_logprobs
        logprobs, entropy = self._call(*scores, None, kept=kept)
        options = self._loss() | options
        options["entropy"] = entropy if "entropy_weight" in options else None
        if options["old_logprobs"] is None:
            options["old_logprobs"] = logprobs.detach()
        return ls.policy_loss(logprobs, mask=self.mask, **options), logprobs, entropy

    def gradients(self, loss, **options):
        return torch.autograd.grad(loss, [x for x in self.inputs if x.requires_grad], **options)


@FORMS
@pytest.mark.parametrize("factor", [1, -2.5])
def test_the_loss_and_its_gradients_are_pytorchs(mask, multiplies, factor):
    case, ref = Case(mask, multiplies), torch.randn(mask.shape) - 4
    result = case.fused(ref_logprobs=ref, kl_weight=0.3, entropy_weight=0.1, estimator="k2")
    inputs = [leaf(each) for each in case.inputs]
    logprobs, entropy = case.plain(inputs)
    losses = reference.policy_losses(logprobs, case.old, case.advantages, mask)
    losses = losses + 0.3 * reference.kl(logprobs - ref, "k2") - 0.1 * entropy
    expected = reference.aggregate(losses, mask)
    for ours, theirs in zip(result, (expected, logprobs * mask, entropy * mask), strict=True):
        close(ours, theirs)
    gradients = torch.autograd.grad(factor * expected, inputs)
    for ours, theirs in zip(case.gradients(factor * result.loss), gradients, strict=True):
        close(ours, theirs)


@FORMS
@pytest.mark.parametrize(
    "options",
    [
        lambda case: {"old_logprobs": None},
        lambda case: {"advantages": case.advantages[:, :1], "aggregation": "seq_mean_token_mean"},
        lambda case: {"ratio": "sequence", "grad_scale": 2},
        lambda case: {"objective": "cispo", "weights": case.old.exp(), "preset": "verl"},
        lambda case: {"entropy_weight": 0, "clip_high": torch.tensor(0.05)},
        lambda case: {"kept": torch.stack([case.tokens, case.tokens // 2], 2)},
    ],
)
def test_results_and_statistics_are_those_of_the_two_calls(mask, multiplies, options):
    case, tolerance = Case(mask, multiplies), 1e-5 if multiplies else 0
    ours, theirs, untrained = ls.PolicyStats(), ls.PolicyStats(), ls.PolicyStats()
    actual = case.fused(stats=ours, **options(case))
    expected = case.separate(stats=theirs, **options(case))
    with torch.no_grad():
        without = case.fused(stats=untrained, **options(case))
    torch.testing.assert_close(
        [*actual, *case.gradients(actual.loss), *without],
        [*expected, *case.gradients(expected[0]), *expected],
        atol=tolerance,
        rtol=tolerance,
    )
    summaries = [ls.reduce_stats(ls.LOCAL, each) for each in (theirs, ours, untrained)]
    wanted, *found = ([x.tokens, x.loss, x.clip_fraction, x.entropy] for x in summaries)
    assert found == [pytest.approx(wanted, abs=1e-5)] * 2


@FORMS
def test_packed_rows(mask, multiplies):
    case, live = Case(mask, multiplies), mask != 0
    packed = case.fused(
        [case.inputs[0][live], *case.inputs[1:]],
        tokens=case.tokens[live],
        old_logprobs=case.old[live],
        advantages=case.advantages[live],
        mask=None,
        cu_seqlens=ls.row_offsets(mask),
        aggregation="seq_mean_token_mean",
    )
    padded = case.separate(aggregation="seq_mean_token_mean")[0]
    torch.testing.assert_close(
        [packed.loss, *case.gradients(packed.loss)], [padded, *case.gradients(padded)]
    )


@FORMS
def test_a_kept_graph_gives_each_pass_its_own_gradient(mask, multiplies):
    case = Case(mask, multiplies)
    loss, expected = case.fused().loss, case.gradients(case.separate()[0])
    for factor, keeps in (1, True), (3, True), (2, False):
        found = case.gradients(factor * loss, retain_graph=keeps)
        torch.testing.assert_close(found, [factor * each for each in expected])
        found[0].zero_()


@FORMS
def test_a_batch_of_upstream_gradients(mask, multiplies):
    case, factors = Case(mask, multiplies), torch.tensor([1.0, 3.0])
    found = case.gradients(case.fused().loss, grad_outputs=factors, is_grads_batched=True)
    expected = case.gradients(case.separate()[0])
    torch.testing.assert_close(found, [torch.stack([x, 3 * x]) for x in expected])


@FORMS
def test_a_loss_scale_keeps_a_float16_gradient_from_underflowing(mask, multiplies):
    case = Case(mask, multiplies, torch.float16)
    inputs = [leaf(each) for each in case.inputs]
    expected = -(case.plain(inputs)[0] * case.advantages * mask).sum() / 2**14
    scaled = case.fused(old_logprobs=None, normalizer=2**30).loss * 2**16
    for ours, theirs in zip(
        case.gradients(scaled), torch.autograd.grad(expected, inputs), strict=True
    ):
        assert (ours - theirs).norm() < 0.05 * theirs.norm()


@pytest.mark.parametrize("trained", range(3))
def test_only_what_is_trained_gets_a_gradient_from_hidden_states(mask, monkeypatch, trained):
    case, wanted, op = Case(mask, True), [], ls._native.linear_loss
    for index, each in enumerate(case.inputs):
        each.requires_grad_(index == trained)

    def noting(*arguments):
        wanted.extend(arguments[-1][f"grad_{x}"] is not None for x in ("hidden", "weight", "bias"))
        op(*arguments)

    monkeypatch.setattr(ls._native, "linear_loss", noting)
    torch.testing.assert_close(*(case.gradients(x[0]) for x in (case.fused(), case.separate())))
    assert wanted == [index == trained for index in range(3)]


def test_autocast_casts_as_for_a_linear_layer():
    case = Case(reference.ragged_mask(), True)
    with torch.autocast("cpu", torch.bfloat16):
        actual, expected = case.fused(), case.separate()
    close(actual.logprobs, expected[1])
    assert (actual.logprobs - case.separate()[1]).abs().max() > 1e-3
    for ours, theirs in zip(*map(case.gradients, (actual.loss, expected[0])), strict=True):
        close(ours, theirs, 0.01)


def test_the_gradient_is_written_over_the_logits_and_never_copied(mask):
    case, seen = Case(mask, False), []
    whole = torch.cat([case.inputs[0], case.inputs[0]], 1)
    logits = whole[:, : mask.shape[1]]
    logits.register_hook(lambda gradient: seen.append(gradient.data_ptr()))
    earlier = logits.square().sum()
    loss = case.fused([logits], overwrite_logits=True).loss
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        earlier.backward()
    close(*case.gradients(loss), *case.gradients(case.separate()[0]), 0)
    if torch.__version__ >= "2.5":  # Before that, a node cannot tell that it runs only once.
        assert seen == [logits.data_ptr()]


@pytest.mark.parametrize("read", ["the logits", "their base"])
@pytest.mark.parametrize("cut", [lambda x: x, lambda x: x[:], lambda x: x.chunk(1)[0]])
def test_a_term_that_reads_overwritten_logits_is_refused(cut, read):
    case = Case(reference.ragged_mask(), False)
    base = case.inputs[0] * 1
    logits = cut(base)
    loss = case.fused([logits], overwrite_logits=True).loss
    # Autograd itself refuses a changed view that was one of several.
    with pytest.raises((ls.ArgumentError, RuntimeError), match=r"overwrite_logits is|Split"):
        (loss + (logits if read == "the logits" else base).logsumexp(2).mean()).backward()


def test_the_rest_of_a_tensor_that_holds_overwritten_logits_stays_usable():
    case = Case(reference.ragged_mask(), False)
    beside = torch.randn(*case.mask.shape, 2, requires_grad=True)
    whole = torch.cat([beside, case.inputs[0]], 2)
    loss = case.fused([whole[..., 2:]], overwrite_logits=True).loss
    (loss + whole[..., :2].square().sum()).backward()
    close(beside.grad, 2 * beside.detach(), 0)
    close(case.inputs[0].grad, *case.gradients(case.separate()[0]), 0)


@FORMS
@pytest.mark.parametrize("way", ["eager", "reentrant", "compiled"])
def test_a_term_from_the_log_probs_or_the_entropy_is_refused(multiplies, way):
    case = Case(reference.ragged_mask(), multiplies)
    options = case._loss()

    def call(*inputs):
        return tuple(case._call(ls.logits_loss, ls.linear_loss, inputs, **options))

    run = {
        "eager": call,
        "reentrant": lambda *inputs: checkpoint(call, *inputs, use_reentrant=True),
        "compiled": torch.compile(call, backend="aot_eager", fullgraph=True),
    }[way]
    loss, logprobs, entropy = run(*case.inputs)
    (loss + logprobs.detach().mean() + entropy.mean().item()).backward()
    torch.testing.assert_close([x.grad for x in case.inputs], case.gradients(case.separate()[0]))
    for index, name in (1, "logprobs"), (2, "entropy"):
        result = run(*case.inputs)
        with pytest.raises((ls.ArgumentError, RuntimeError), match=f"{name}.* differentiated; "):
            (result[0] - 0.1 * result[index].mean()).backward()


@FORMS
def test_in_float16_a_term_from_the_entropy_has_its_gradient(multiplies):
    case = Case(reference.ragged_mask(), multiplies, torch.float16)
    found = (case.gradients(x[0] - x[2].mean()) for x in (case.fused(), case.separate()))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("way", ["leaf", "checkpoint", "compiled", "refused"])
def test_where_the_logits_are_left_alone(way):
    case = Case(reference.ragged_mask(), False)
    logits = case.inputs[0] if way == "leaf" else case.inputs[0] * 1
    before = logits.detach().clone()

    def loss(logits, **more):
        return case.fused([logits], overwrite_logits=True, **more).loss

    if way == "refused":
        with pytest.raises(ls.ArgumentError, match="logits_loss: clip_low is -1") as raised:
            loss(logits, clip_low=-1)
        assert raised.value.file == "test_fused_losses.py"
    else:
        ways = {
            "leaf": lambda: loss(logits),
            "checkpoint": lambda: checkpoint(loss, logits, use_reentrant=False),
            "compiled": lambda: torch.compile(loss, backend="aot_eager", fullgraph=True)(logits),
        }
        close(*case.gradients(ways[way]()), *case.gradients(case.separate()[0]), 0)
    assert torch.equal(logits, before)


@FORMS
def test_a_row_that_is_not_finite_shows_in_the_loss_and_the_statistics(mask, multiplies):
    case, stats = Case(mask, multiplies), ls.PolicyStats()
    case.inputs[0].data[2:, 0] = torch.nan  # Masked.
    assert case.fused().loss.isfinite()
    case.inputs[0].data[1, 2] = torch.nan
    assert case.fused(stats=stats).loss.isnan()
    assert ls.reduce_stats(ls.LOCAL, stats).non_finite == 1


@pytest.mark.parametrize("function", [ls.logits_loss, ls.linear_loss])
def test_the_options_and_defaults_are_those_of_policy_loss(function):
    ours, theirs = (inspect.signature(x).parameters for x in (function, ls.policy_loss))
    other = {"logprobs", "entropy", "entropy_weight", "old_logprobs"}
    assert [x for name, x in theirs.items() if name not in other and ours.get(name) != x] == []


def test_a_missing_or_unknown_argument_is_a_type_error_without_a_gradient_too():
    case = Case(reference.ragged_mask(), False)
    with torch.no_grad():
        with pytest.raises(TypeError, match=r"logits_loss.* unexpected .*ignore_index"):
            case.fused(ignore_index=0)
        with pytest.raises(TypeError, match=r"logits_loss.* missing .*old_logprobs"):
            ls.logits_loss(case.inputs[0], case.tokens)
