"""Runs the trainers' own functions for tests/data/recipes_*.json. As a script, it writes them."""

import json
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch

from peer_trainers import openrlhf, openrlhf_advantages, trl_dpo_loss, trl_grpo_loss, verl_actor

FOLDER = Path(__file__).parents[2] / "tests/data"
GROUPS = torch.tensor([3, 1, 3, 0, 1, 3, 1, 0])


def noise(seed, *shape, scale=1.0):
    """In 64ths, which print shortly."""
    return (
        scale * 64 * torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    ).round() / 64


MASK = (noise(0, 8, 7) > -0.6).index_fill(1, torch.tensor(0), True).float()
OLD = -noise(1, 8, 7, scale=2).abs() - 0.125
LOGPROBS = (OLD + noise(2, 8, 7, scale=0.7)).clamp(max=-0.0625)
ADVANTAGES = noise(3, 8, 1, scale=2).expand(8, 7)
TOKENS = {"logprobs": LOGPROBS, "old_logprobs": OLD, "advantages": ADVANTAGES, "mask": MASK}


def loss_case(name, loss_of, inputs=TOKENS, **params):
    logprobs = inputs["logprobs"].clone().requires_grad_()
    loss = loss_of(logprobs)
    loss.backward()
    return name, params, inputs, {"loss": loss.detach(), "grad": logprobs.grad}


def policy_losses():
    from verl.trainer.ppo.core_algos import get_policy_loss_fn

    def verl(name, **changes):
        config = verl_actor(**changes)
        return lambda x: get_policy_loss_fn(name)(OLD, x, ADVANTAGES, MASK, config=config)[0]

    for name in ("dppo_tv", "dppo_kl", "geo_mean"):
        yield loss_case(name, verl(name))
    yield loss_case("dro", verl("dro", dro_beta=0.25), beta=0.25)
    for share in (2e-4, 0.15, 1):
        yield loss_case("kl_cov", verl("kl_cov", kl_cov_ratio=share), share=share)
        # With tokens drawn in their order, the earliest has the most noise.
        falling = {"noise": torch.arange(56, 0, -1).view(8, 7) / 64}
        with mock.patch("torch.randperm", torch.arange):
            yield loss_case(
                "clip_cov", verl("clip_cov", clip_cov_ratio=share), TOKENS | falling, share=share
            )

    given = {"advantages": ADVANTAGES[:, 0], "old_per_token_logps": OLD, "entropy": MASK}
    options = {"loss_type": "vespo"}
    yield loss_case("vespo", lambda x: trl_grpo_loss(x, mask=MASK, options=options, **given))

    peer, other = openrlhf(), OLD - noise(4, 8, 7, scale=0.5).abs()
    yield loss_case(
        "unbiased_kl",
        lambda x: peer.loss.aggregate_loss(
            peer.utils.compute_approx_kl(x, other, OLD, "k3", unbiased_gradient=True), MASK
        ),
        TOKENS | {"ref_logprobs": other},
    )
    for gating, most in (("binary_kl", 0.04), ("tv", 0.1)):
        for level in ("token", "seq"):
            loss = peer.loss.PolicyLoss(
                is_correction_level=level,
                is_correction_gating=gating,
                is_correction_threshold=(0, most),
            )
            yield loss_case(
                gating,
                lambda x, loss=loss: loss(x, OLD, ADVANTAGES, MASK, other)[0],
                TOKENS | {"rollout_logprobs": other},
                level=level,
                most=most,
            )


def preference_losses():
    ref = (OLD * MASK).sum(1)
    inputs = {"logprobs": LOGPROBS, "mask": MASK, "ref": ref}
    names = "exo_pair nca_pair bco_pair sppo_hard apo_zero apo_down discopop udpo sigmoid_norm sft"
    for name in names.split():
        options = {"loss_type": [name], "label_smoothing": 0.125}
        yield loss_case(name, lambda x, o=options: trl_dpo_loss(x, ref, MASK, **o), inputs)


def advantages():
    from verl.trainer.ppo import core_algos

    scores, second = noise(5, 8), noise(6, 8, scale=5)
    inputs = {"scores": scores, "groups": GROUPS, "mask": MASK}
    rewards = torch.nn.functional.pad(scores[:, None], (0, 6))
    found, _ = core_algos.compute_gdpo_outcome_advantage(
        rewards,
        MASK,
        GROUPS.numpy(),
        config={"gdpo_reward_keys": ["first", "second"], "gdpo_reward_weights": [1, 0.5]},
        non_tensor_batch={"first": scores.numpy(), "second": second.numpy()},
        batch={"prompts": MASK[:, :0], "attention_mask": MASK.long()},
    )
    yield "gdpo", {"weight": 0.5}, inputs | {"second": second}, {"advantages": found}
    lone = GROUPS.index_fill(0, torch.tensor(2), 9)
    found, _ = core_algos.compute_opo_outcome_advantage(rewards, MASK, lone.numpy())
    yield "opo", {}, inputs | {"groups": lone}, {"advantages": found}
    found, _ = core_algos.compute_grpo_passk_outcome_advantage(
        rewards, MASK, GROUPS.numpy(), config={}
    )
    yield "pass_at_k", {}, inputs, {"advantages": found}
    found = openrlhf_advantages("flash_reinforce", scores, mask=MASK, kl=0 * MASK)
    yield "flash_reinforce", {}, inputs, {"advantages": found * MASK}


def as_json(tensors):
    return {
        name: {
            "dtype": str(tensor.dtype).removeprefix("torch."),
            "shape": list(tensor.shape),
            "data": [float(f"{value:.8g}") for value in tensor.flatten().tolist()],
        }
        for name, tensor in tensors.items()
    }


def files():
    source = ", ".join(f"{name} {version(name)}" for name in ("verl", "trl", "openrlhf"))
    for cases in (policy_losses, preference_losses, advantages):
        yield SimpleNamespace(
            path=FOLDER / f"recipes_{cases.__name__}.json",
            source=f"{source}, by python/tests/recipe_vectors.py",
            cases=[
                {"name": name, "params": params, "inputs": as_json(given), "outputs": as_json(got)}
                for name, params, given, got in cases()
            ],
        )


if __name__ == "__main__":
    for file in files():
        contents = {"source": file.source, "cases": file.cases}
        file.path.write_text(json.dumps(contents, separators=(",", ":")) + "\n")
