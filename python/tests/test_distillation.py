"""Distillation, against its definition in float64 and against the installed TRL."""

import pytest
import torch

import lockstep_torch as ls
from reference import close, poisoned

BETAS = pytest.mark.parametrize("beta", [0, 0.3, 1])
SHAPE, VOCAB = (4, 7), 19


def leaf(tensor):
    return tensor.detach().requires_grad_()


def exact(student, teacher, beta):
    """From log-probs."""

    def kl(a, b):
        return (a.exp() * (a - b)).sum(-1)

    if beta in (0, 1):
        return kl(student, teacher) if beta else kl(teacher, student)
    mixture = (beta * teacher.exp() + (1 - beta) * student.exp()).log()
    return beta * kl(teacher, mixture) + (1 - beta) * kl(student, mixture)


def agree(ours, theirs, inputs, tolerance=1e-5):
    incoming = torch.randn(ours.shape)
    close(ours, theirs, tolerance)
    found = torch.autograd.grad(ours, inputs, incoming)
    for one, other in zip(found, torch.autograd.grad(theirs, inputs, incoming), strict=True):
        close(one, other, tolerance)


def layer(features):
    return [torch.randn(*SHAPE, features), torch.randn(VOCAB, features), torch.randn(VOCAB)]


@BETAS
def test_from_logits_padded_and_packed(mask, beta):
    logits, teacher = leaf(torch.randn(*SHAPE, VOCAB)), torch.randn(*SHAPE, VOCAB).bfloat16()
    options, live = {"beta": beta, "temperature": 0.7}, mask != 0

    def expected():
        return exact(*((x.double() / 0.7).log_softmax(2) for x in (logits, teacher)), beta) * mask

    spoilt = poisoned(teacher, mask[..., None])
    agree(
        ls.full_divergence(logits, teacher_logits=spoilt, mask=mask, **options), expected(), logits
    )
    packed = ls.full_divergence(
        logits[live], teacher_logits=teacher[live], cu_seqlens=ls.row_offsets(mask), **options
    )
    agree(packed, expected()[live], logits)


@BETAS
@pytest.mark.parametrize("is_flat", [False, True])
def test_from_the_top_k(mask, beta, is_flat):
    logits, teacher = leaf(torch.randn(*SHAPE, VOCAB)), torch.randn(*SHAPE, VOCAB).log_softmax(2)
    top, tokens = teacher.topk(5)
    tokens[..., 4], top[..., 4] = -1, 0

    def with_rest(logprobs):
        listed = logprobs.double().gather(2, tokens[..., :4])
        return torch.cat([listed, (1 - listed.exp().sum(2, True)).log()], 2)

    def shaped(tensor):
        return tensor.flatten(0, 1) if is_flat else tensor

    ours = ls.top_k_divergence(
        shaped(ls.logprobs_at(logits, tokens, mask=mask)),
        teacher_logprobs=shaped(top),
        tokens=shaped(tokens),
        mask=shaped(mask),
        beta=beta,
    )
    expected = exact(with_rest(logits.double().log_softmax(2)), with_rest(teacher), beta) * mask
    agree(ours, shaped(expected), logits)


@BETAS
@pytest.mark.parametrize("is_packed", [False, True])
def test_from_hidden_states(mask, beta, is_packed):
    student, teacher = [leaf(each) for each in layer(3)], layer(5)
    weights = leaf(torch.randn(SHAPE))

    def own(tensor):
        return tensor[mask != 0] if is_packed else tensor

    def call(function, **more):
        return function(
            own(student[0]),
            student[1],
            bias=student[2],
            logit_scale=0.5,
            teacher_hidden=own(teacher[0]),
            teacher_weight=teacher[1],
            teacher_bias=teacher[2],
            teacher_soft_cap=4,
            beta=beta,
            temperature=1.5,
            workspace_bytes=6000,
            **({"cu_seqlens": ls.row_offsets(mask)} if is_packed else {"mask": mask}),
            **more,
        )

    def expected():
        ours, theirs = (
            torch.nn.functional.linear(*(x.double() for x in each)) for each in (student, teacher)
        )
        logits = ours * 0.5, 4 * (theirs / 4).tanh()
        return exact(*((each / 1.5).log_softmax(2) for each in logits), beta) * mask

    agree(call(ls.linear_divergence), own(expected()), student)
    loss, each_token = call(
        ls.linear_divergence_loss, token_weights=own(weights.masked_fill(mask == 0, torch.nan))
    )
    assert not each_token.requires_grad
    close(each_token, own(expected()))
    agree(loss, (expected() * weights).sum(), [*student, weights])


def test_the_loss_multiplies_once_and_can_be_differentiated_again(monkeypatch):
    (hidden, weight, _), (teacher_hidden, teacher_weight, _) = layer(3), layer(5)
    products = []
    multiply = ls.linear._multiply
    monkeypatch.setattr(ls.linear, "_multiply", lambda *x: products.append(multiply(*x)))
    teacher = {"teacher_hidden": teacher_hidden, "teacher_weight": teacher_weight}
    loss, _ = ls.linear_divergence_loss(hidden, weight.requires_grad_(), **teacher)
    (first,) = torch.autograd.grad(3 * loss, weight, retain_graph=True)
    (second,) = torch.autograd.grad(6 * loss, weight)
    close(second, 2 * first)
    assert len(products) == 3
    with torch.no_grad():
        ls.linear_divergence_loss(hidden, weight, **teacher)
    assert len(products) == 5


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_scaled_loss_keeps_small_gradients_under_autocast(dtype):
    (hidden, weight, bias), (teacher_hidden, teacher_weight, _) = layer(3), layer(5)
    options = {"teacher_hidden": teacher_hidden, "teacher_weight": teacher_weight, "bias": bias}
    options["token_weights"] = torch.full(SHAPE, 2.0**-26)

    def gradient():
        loss, _ = ls.linear_divergence_loss(hidden, weight.requires_grad_(), **options)
        return torch.autograd.grad(loss * 2.0**26, weight)[0]

    with torch.autocast("cpu", dtype):
        narrow = gradient()
    assert 0 < (narrow - gradient()).norm() < 0.03 * narrow.norm()


@BETAS
def test_trl_has_the_same_definitions(beta):
    gkd = pytest.importorskip("trl.experimental.gkd.gkd_trainer")
    sdpo = pytest.importorskip("trl.experimental.sdpo.loss_utils")
    logits, teacher = leaf(3 * torch.randn(*SHAPE, VOCAB)), 3 * torch.randn(*SHAPE, VOCAB)
    options = {"beta": beta, "temperature": 2}
    theirs = gkd.GKDTrainer.generalized_jsd_loss(logits, teacher, reduction="none", **options)
    agree(ls.full_divergence(logits, teacher_logits=teacher, **options), theirs.sum(2), logits)

    logits, tokens = leaf(logits / 3), logits.topk(4).indices
    ours = ls.top_k_divergence(
        ls.logprobs_at(logits, tokens),
        teacher_logprobs=ls.logprobs_at(teacher / 3, tokens),
        beta=beta,
    )
    theirs = sdpo.compute_topk_self_distillation_loss(
        logits,
        teacher / 3,
        distillation_topk=4,
        distillation_alpha=beta,
        distillation_add_tail=True,
    )
    agree(ours, theirs, logits)
