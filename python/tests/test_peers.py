"""Against the functions of the installed verl and trl. `.ci/full peers` installs them."""

from collections import defaultdict
from types import SimpleNamespace

import pytest
import torch

import lockstep_torch as ls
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
        solid=solid.float(),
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
    rewards, mask, solid = batch.rewards, batch.mask, batch.solid
    advantages, returns = ls.gae(
        rewards, values=batch.values, mask=mask, gamma=0.9, lam=0.8, preset="verl"
    )
    theirs = verl.compute_gae_advantage_return(rewards, batch.values, mask, 0.9, 0.8)
    close(ls.whiten(ls.LOCAL, advantages, mask=mask, preset="verl"), theirs[0] * mask)
    close(returns, theirs[1] * mask)

    theirs = verl.compute_remax_outcome_advantage(rewards, batch.by_row, mask)
    close(ls.discounted_returns(rewards, mask=mask, baselines=batch.by_row)[0], theirs[0] * mask)
    theirs = verl.compute_reinforce_plus_plus_outcome_advantage(
        rewards, solid, SimpleNamespace(gamma=0.9)
    )
    close(
        ls.whiten(ls.LOCAL, ls.discounted_returns(rewards, mask=solid, gamma=0.9)[1], mask=solid),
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
        preset="verl",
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
    config = verl.ActorConfig(
        strategy="fsdp",
        rollout_n=1,
        ppo_micro_batch_size_per_gpu=1,
        clip_ratio_low=0.1,
        clip_ratio_high=0.15,
    )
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
            clip_low=0.1,
            clip_high=0.15,
            weights=weights,
            aggregation=mode,
            preset="verl",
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


@pytest.mark.parametrize("estimator", ["k1", "abs", "k2", "k3"])
def test_verl_kl(verl, batch, estimator):
    agree(
        lambda x: ls.token_kl(
            x, ref_logprobs=batch.ref, mask=None, estimator=estimator, preset="verl"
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


def bare_trainer(trl, **attributes):
    """As much of a GRPOTrainer, on one process, as its loss reads."""
    trainer = object.__new__(trl.GRPOTrainer)
    same = dict.fromkeys(
        ("gather", "gather_for_metrics", "pad_across_processes", "reduce"), lambda x, *_, **__: x
    )
    vars(trainer).update(
        accelerator=SimpleNamespace(num_processes=1, device="cpu", **same),
        model=SimpleNamespace(training=False),
        args=SimpleNamespace(
            delta=None,
            sapo_temperature_pos=1,
            sapo_temperature_neg=1.05,
            use_bias_correction_kl=True,
        ),
        _metrics={"eval": defaultdict(list)},
        aux_loss_enabled=False,
        _entropy_bonus_enabled=False,
        **attributes,
    )
    return trainer


@pytest.mark.parametrize("level", ["token", "sequence"])
@pytest.mark.parametrize("kind", ["grpo", "dapo", "dr_grpo", "cispo", "sapo"])
def test_trl_grpo_loss_with_every_correction(trl, batch, kind, level):
    mask, tokens = batch.mask, int(batch.mask.sum())
    trainer = bare_trainer(
        trl,
        loss_type=kind,
        importance_sampling_level=level,
        beta=0.05,
        epsilon_low=0.1,
        epsilon_high=1.2 if kind == "cispo" else 0.2,
        max_completion_length=40,
        top_entropy_quantile=0.6,
        off_policy_mask_threshold=0.02,
        use_vllm=True,
        vllm_importance_sampling_correction=True,
        vllm_importance_sampling_mode="token_mask",
        vllm_importance_sampling_clip_min=0.8,
        vllm_importance_sampling_clip_max=1.3,
    )
    inputs = dict.fromkeys(("prompt_ids", "prompt_mask", "completion_ids", "completion_mask"), mask)
    inputs |= {
        "advantages": batch.by_row,
        "num_items_in_batch": mask.sum(),
        "old_per_token_logps": batch.old,
    }
    inputs |= {"ref_per_token_logps": batch.ref, "sampling_per_token_logps": batch.rollout}

    def theirs(logprobs):
        trainer._get_per_token_logps_and_entropies = lambda *_, **__: (
            logprobs,
            batch.entropy,
            None,
        )
        return trainer._compute_loss(None, inputs)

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
        by_row = kind in ("grpo", "sapo")
        return ls.policy_loss(
            logprobs,
            old_logprobs=batch.old,
            advantages=batch.by_row,
            mask=mask,
            weights=weights,
            ratio=level,
            preset="trl",
            normalizer=ROWS if by_row else ROWS * 40 if kind == "dr_grpo" else tokens,
            aggregation="seq_mean_token_mean" if by_row else "token_mean",
            objective=kind if kind in ("cispo", "sapo") else "clipped",
            clip_low=1 if kind == "cispo" else 0.1,
            ref_logprobs=batch.ref,
            kl_weight=0.05,
            kl_times_ratio=True,
        )

    agree(ours, theirs, batch.logprobs)
