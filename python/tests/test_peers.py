"""Against the functions of the installed verl, TRL and OpenRLHF. `.ci/full peers` installs them."""

import json
from types import SimpleNamespace

import pytest
import torch

import lockstep_torch as ls
import recipe_vectors
from peer_trainers import openrlhf, openrlhf_advantages, trl_grpo_loss, verl_actor
from reference import close, leaf

ROWS, STEPS = 12, 33
MODES = ["token_mean", "seq_mean_token_mean", "seq_mean_token_sum"]


@pytest.fixture(scope="module")
def verl():
    return pytest.importorskip("verl.trainer.ppo.core_algos")


@pytest.fixture(scope="module")
def trl():
    return pytest.importorskip("trl.trainer.grpo_trainer")


@pytest.fixture
def batch():
    def noise(scale=1.0):
        return scale * torch.randn(ROWS, STEPS)

    solid = torch.arange(STEPS) < torch.randint(2, STEPS + 1, (ROWS, 1))
    holes = solid & (torch.rand(ROWS, STEPS) > 0.2).index_fill(1, torch.tensor(0), True)
    old = noise() - 3
    return SimpleNamespace(
        mask=holes.float(),
        old=old,
        logprobs=old + noise(0.5),
        ref=old + noise(2),
        rollout=old + noise(0.2),
        rewards=noise() * holes,
        values=noise(),
        advantages=noise(),
        by_row=torch.randn(ROWS),
        entropy=noise().abs(),
    )


def agree(ours_of, theirs_of, given):
    """On a loss and its gradient. The peer computes in float64."""
    ours, exact = given.clone().requires_grad_(), leaf(given)
    actual, expected = ours_of(ours), theirs_of(exact)
    (actual.sum() + expected.sum()).backward()
    close(actual, expected)
    close(ours.grad, exact.grad)
    assert exact.grad.any()


def test_verl_advantages(verl, batch):
    rewards, mask = batch.rewards, batch.mask
    advantages, returns = ls.gae(
        rewards, values=batch.values, mask=mask, gamma=0.9, lam=0.8, preset="verl_0_9"
    )
    theirs = verl.compute_gae_advantage_return(rewards, batch.values, mask, 0.9, 0.8)
    close(ls.whiten(ls.LOCAL, advantages, mask=mask, preset="verl_0_9"), theirs[0] * mask)
    close(returns, theirs[1] * mask)

    theirs = verl.compute_remax_outcome_advantage(rewards, batch.by_row, mask)
    close(ls.discounted_returns(rewards, mask=mask, baselines=batch.by_row)[0], theirs[0] * mask)
    theirs = verl.compute_reinforce_plus_plus_outcome_advantage(
        rewards, mask, SimpleNamespace(gamma=0.9)
    )
    close(
        ls.whiten(ls.LOCAL, ls.discounted_returns(rewards, mask=mask, gamma=0.9)[1], mask=mask),
        theirs[0],
    )


@pytest.mark.parametrize("method", ["grpo", "dr_grpo", "rloo"])
def test_verl_groups(verl, batch, method):
    groups = torch.tensor([3, 1, 3, 0, 1, 3, 7, 0, 0, 3, 1, 3])
    given = batch.rewards, batch.mask, groups.numpy()
    if method == "rloo":
        theirs = verl.compute_rloo_outcome_advantage(*given)
    else:
        theirs = verl.compute_grpo_outcome_advantage(
            *given, norm_adv_by_std_in_grpo=method == "grpo"
        )
    found = ls.group_advantages(
        ls.LOCAL,
        ls.sum_tokens(batch.rewards, mask=batch.mask),
        groups=groups,
        preset="verl_0_9",
        baseline="leave_one_out" if method == "rloo" else "mean",
        scale="group" if method == "grpo" else "none",
    )
    close(ls.spread_to_tokens(found.advantages, mask=batch.mask), theirs[0])


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        *(("vanilla", mode, {}) for mode in MODES),
        ("gspo", "seq_mean_token_mean", {"ratio": "sequence"}),
        ("cispo", "token_mean", {"objective": "cispo"}),
        ("sapo", "seq_mean_token_mean", {"objective": "sapo"}),
        ("gpg", "token_mean", {"objective": "reinforce"}),
    ],
)
def test_verl_policy_losses(verl, batch, name, mode, options):
    config = verl_actor()
    weights = ls.importance_weights(
        batch.old, rollout_logprobs=batch.rollout, mask=batch.mask
    ).weights
    agree(
        lambda x: ls.policy_loss(
            x,
            old_logprobs=batch.old,
            advantages=batch.advantages,
            mask=batch.mask,
            normalizer=ls.count_tokens(ls.LOCAL, batch.mask),
            weights=weights,
            aggregation=mode,
            preset="verl_0_9",
            **options,
        ),
        lambda x: verl.get_policy_loss_fn(name)(
            batch.old,
            x,
            batch.advantages.double(),
            batch.mask,
            mode.replace("_", "-"),
            config,
            weights,
        )[0],
        batch.logprobs,
    )


@pytest.mark.parametrize("estimator", ["k1", "abs", "k2", "k3", "k1+", "k3+"])
def test_verl_kl(verl, batch, estimator):
    ours = estimator.replace("+", "_with_k2_gradient")
    agree(
        lambda x: ls.token_kl(
            x, ref_logprobs=batch.ref, mask=None, estimator=ours, preset="verl_0_9"
        ),
        lambda x: verl.kl_penalty(x, batch.ref, estimator),
        batch.logprobs,
    )


@pytest.mark.parametrize("level", ["token", "sequence"])
def test_verl_importance_weights(batch, level):
    helper = pytest.importorskip("verl.trainer.ppo.rollout_corr_helper")
    theirs, _ = helper.compute_rollout_correction_weights(
        batch.old - batch.rollout, batch.mask, level, 1.1, True
    )
    ours = {"sequence": "sequence_sum"}.get(level, level)
    weights, _ = ls.importance_weights(
        batch.old, rollout_logprobs=batch.rollout, mask=batch.mask, level=ours, high=1.1
    )
    close(
        ls.normalize_weights(ls.LOCAL, weights, mask=batch.mask, mean_of_rows=level == "sequence"),
        theirs,
    )


def test_trl_logprobs_and_entropy(trl):
    from trl.trainer.utils import entropy_from_logits, selective_log_softmax

    tokens = torch.randint(500, (2, 5))
    agree(
        lambda x: torch.stack(ls.token_logprobs_and_entropy(x, tokens)),
        lambda x: torch.stack([selective_log_softmax(x, tokens), entropy_from_logits(x)]),
        torch.randn(2, 5, 500),
    )


def trl_loss_of(batch, **options):
    return lambda logprobs: trl_grpo_loss(
        logprobs,
        mask=batch.mask,
        entropy=batch.entropy,
        options=options,
        advantages=batch.by_row,
        old_per_token_logps=batch.old,
        ref_per_token_logps=batch.ref,
        sampling_per_token_logps=batch.rollout,
    )


@pytest.mark.parametrize("use_vllm", [False, True])
def test_trl_grpo_loss_with_its_defaults(trl, batch, use_vllm):
    batch.rollout[0, 0] = torch.nan
    weights, _ = ls.importance_weights(
        batch.old,
        rollout_logprobs=batch.rollout,
        mask=batch.mask,
        level="sequence_sum",
        high=3,
        outside="zero",
        preset="trl_1_21",
    )
    agree(
        lambda x: ls.policy_loss(
            x,
            old_logprobs=batch.old,
            advantages=batch.by_row,
            mask=batch.mask,
            normalizer=ls.count_tokens(ls.LOCAL, batch.mask),
            weights=weights if use_vllm else None,
            ref_logprobs=batch.ref,
            kl_weight=0.05,
            preset="trl_1_21",
        ),
        trl_loss_of(batch, beta=0.05, use_vllm=use_vllm),
        batch.logprobs,
    )


@pytest.mark.parametrize("level", ["token", "sequence"])
@pytest.mark.parametrize("kind", ["grpo", "dapo", "dr_grpo", "cispo", "sapo", "luspo"])
def test_trl_grpo_loss_with_every_correction(trl, batch, kind, level):
    mask, tokens = batch.mask, int(batch.mask.sum())
    theirs = trl_loss_of(
        batch,
        loss_type=kind,
        importance_sampling_level=level,
        beta=0.05,
        epsilon=0.1,
        epsilon_high=1.2 if kind == "cispo" else 0.2,
        max_completion_length=40,
        top_entropy_quantile=0.6,
        off_policy_mask_threshold=0.02,
        use_vllm=True,
        vllm_importance_sampling_mode="token_mask",
        vllm_importance_sampling_clip_min=0.8,
        vllm_importance_sampling_clip_max=1.3,
    )

    def ours(logprobs):
        weights, _ = ls.importance_weights(
            batch.old, rollout_logprobs=batch.rollout, mask=mask, low=0.8, high=1.3, outside="zero"
        )
        weights = ls.keep_above_quantile(
            ls.LOCAL, batch.entropy, mask=mask, quantile=0.4, weights=weights
        )
        weights = ls.drop_stale_rows(
            logprobs,
            rollout_logprobs=batch.rollout,
            advantages=batch.by_row,
            mask=mask,
            limit=0.02,
            weights=weights,
        )
        modes = dict.fromkeys(("grpo", "sapo"), MODES[1]) | {"luspo": MODES[2]}
        return ls.policy_loss(
            logprobs,
            old_logprobs=batch.old,
            advantages=batch.by_row,
            mask=mask,
            weights=weights,
            ratio=level,
            preset="trl_1_21",
            normalizer=ROWS if kind in modes else ROWS * 40 if kind == "dr_grpo" else tokens,
            aggregation=modes.get(kind, "token_mean"),
            objective=kind if kind in ("cispo", "sapo") else "clipped",
            clip_low=1 if kind == "cispo" else 0.1,
            ref_logprobs=batch.ref,
            kl_weight=0.05,
        )

    agree(ours, theirs, batch.logprobs)


@pytest.fixture(scope="module")
def open_rlhf():
    pytest.importorskip("openrlhf")
    return openrlhf()


@pytest.mark.parametrize(
    "estimator", ["gae", "reinforce", "rloo", "reinforce_baseline", "group_norm", "dr_grpo"]
)
def test_openrlhf_advantages(open_rlhf, batch, estimator):
    defaults, mask = open_rlhf.args().algo, batch.mask
    scores = 12 * batch.by_row  # Some are past its clip.
    kl = open_rlhf.utils.compute_approx_kl(batch.old, batch.ref, None, defaults.kl.estimator)
    theirs = openrlhf_advantages(
        estimator, scores, mask=mask, kl=kl, values=batch.values, group_size=4
    )

    shared = {"mask": mask, "preset": "openrlhf_0_11"}
    if estimator not in ("gae", "reinforce"):
        scores = ls.group_advantages(
            ls.LOCAL,
            scores,
            group_size=4,
            baseline="leave_one_out" if estimator == "rloo" else "mean",
            scale="group" if estimator == "group_norm" else "none",
            preset="openrlhf_0_11",
        ).advantages
    rewards = ls.kl_rewards(
        batch.old, ref_logprobs=batch.ref, scores=scores, beta=defaults.kl.init_coef, **shared
    )
    if estimator == "gae":
        ours, _ = ls.gae(rewards, values=batch.values, lam=defaults.advantage.lambd, **shared)
    else:
        _, ours = ls.discounted_returns(rewards, **shared)
    if estimator in ("gae", "reinforce", "reinforce_baseline"):
        ours = ls.whiten(ls.LOCAL, ours, **shared)
    close(ours, theirs * mask)


@pytest.mark.parametrize(
    ("settings", "weighting"),
    [
        ({}, None),
        ({"policy_loss_type": "gspo"}, None),
        ({"is_correction_level": "token"}, {"outside": "zero"}),
        ({"is_correction_level": "token", "is_correction_mode": "clip"}, {}),
        ({"is_correction_level": "seq"}, {"outside": "zero", "judged_by": "sequence_mean"}),
    ],
)
def test_openrlhf_policy_losses(open_rlhf, batch, settings, weighting):
    loss, mask = open_rlhf.loss.PolicyLoss(**settings), batch.mask
    rollout = batch.rollout + 0.5 * batch.by_row[:, None]
    options = {}
    if weighting is not None:
        options["weights"], _ = ls.importance_weights(
            batch.old, rollout_logprobs=rollout, mask=mask, low=0.5, high=5, **weighting
        )
    if loss.policy_loss_type == "gspo":
        options = {"ratio": "sequence", "aggregation": "seq_mean_token_mean"}
    agree(
        lambda x: ls.policy_loss(
            x,
            old_logprobs=batch.old,
            advantages=batch.advantages,
            mask=mask,
            normalizer=ls.count_tokens(ls.LOCAL, mask),
            preset="openrlhf_0_11",
            **options,
        ),
        lambda x: loss(x, batch.old, batch.advantages, mask, rollout)[0],
        batch.logprobs,
    )


@pytest.mark.parametrize("estimator", ["k1", "k2", "k3"])
def test_openrlhf_kl(open_rlhf, batch, estimator):
    ref = 4 * batch.ref + 9  # Some gaps are past its clamp.
    agree(
        lambda x: ls.token_kl(
            x, ref_logprobs=ref, mask=None, estimator=estimator, preset="openrlhf_0_11"
        ),
        lambda x: open_rlhf.utils.compute_approx_kl(x, ref, kl_estimator=estimator),
        batch.logprobs,
    )


def test_the_manuals_python_recipe(verl, batch):
    def dro(logprobs):
        losses = 0.25 / 2 * (logprobs - batch.old) ** 2 - batch.advantages * logprobs
        count = ls.count_tokens(ls.LOCAL, batch.mask)
        return ls.aggregate_loss(losses, mask=batch.mask, normalizer=count)

    given = batch.advantages, batch.mask, "token-mean", verl_actor(dro_beta=0.25)
    agree(dro, lambda x: verl.get_policy_loss_fn("dro")(batch.old, x, *given)[0], batch.logprobs)


def test_the_recipes_vectors_are_the_installed_trainers(verl, trl, open_rlhf):
    for file in recipe_vectors.files():
        saved = json.loads(file.path.read_text())
        assert saved["source"] == file.source
        for old, new in zip(saved["cases"], file.cases, strict=True):
            for name, tensor in old["outputs"].items():
                assert new["outputs"][name]["data"] == pytest.approx(tensor["data"], abs=1e-5)
