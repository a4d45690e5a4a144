"""The installed verl, TRL and OpenRLHF with their own defaults, and with no cluster or model."""

import functools
import runpy
import sys
import tempfile
from collections import defaultdict
from importlib.resources import files
from types import SimpleNamespace
from unittest import mock

import pytest
import torch


def verl_actor(**changes):
    """The actor's settings, with the policy loss's from the file that verl's trainer reads."""
    from omegaconf import OmegaConf
    from verl.workers.config import ActorConfig, PolicyLossConfig

    saved = OmegaConf.load(str(files("verl") / "trainer/config/actor/actor.yaml"))
    loss = {key: value for key, value in saved.policy_loss.items() if key != "_target_"}
    clips = {key: saved[key] for key in saved if key.startswith("clip_ratio")}
    return ActorConfig(
        strategy="fsdp",
        rollout_n=1,
        ppo_micro_batch_size_per_gpu=1,
        policy_loss=PolicyLossConfig(**loss | changes),
        **clips,
    )


def bare_trainer(trainer_class, config_class, **options):
    """As much of a TRL trainer, on one process, as its loss reads."""
    with tempfile.TemporaryDirectory() as folder:
        args = config_class(folder, use_cpu=True, bf16=False, report_to="none", **options)
    same = dict.fromkeys(
        ("gather", "gather_for_metrics", "pad_across_processes", "reduce"), lambda x, *_, **__: x
    )
    trainer = object.__new__(trainer_class)
    vars(trainer).update(
        vars(args),
        args=args,
        accelerator=SimpleNamespace(num_processes=1, device="cpu", **same),
        _metrics={"eval": defaultdict(list)},
        aux_loss_enabled=False,
    )
    return trainer


def trl_grpo_loss(logprobs, *, mask, entropy, options, **inputs):
    from trl import GRPOConfig, GRPOTrainer

    trainer = bare_trainer(GRPOTrainer, GRPOConfig, **options)
    vars(trainer).update(
        model=SimpleNamespace(training=False),
        epsilon_low=trainer.args.epsilon,
        epsilon_high=trainer.args.epsilon_high or trainer.args.epsilon,
        _entropy_bonus_enabled=False,
        _get_per_token_logps_and_entropies=lambda *_, **__: (logprobs, entropy, None),
    )
    inputs |= dict.fromkeys(
        ("prompt_ids", "prompt_mask", "completion_ids", "completion_mask"), mask
    )
    return trainer._compute_loss(None, inputs | {"num_items_in_batch": mask.sum()})


def trl_dpo_loss(logprobs, ref_logprobs, mask, **options):
    """The chosen rows come first. `logprobs` is per token, and `ref_logprobs` per row."""
    from trl import DPOConfig, DPOTrainer

    class Outputs:
        log_probs = logprobs * mask
        entropy = mean_logits = mask
        is_top1 = mask.bool()

    trainer = bare_trainer(DPOTrainer, DPOConfig, **options)
    vars(trainer).update(
        model=SimpleNamespace(training=False),
        loss_types=trainer.args.loss_type,
        loss_weights=[1.0],
        precompute_ref_logps=True,
        _total_train_tokens=0,
    )
    with_prompt = torch.nn.functional.pad(mask, (1, 0))
    inputs = dict.fromkeys(("input_ids", "attention_mask", "completion_mask"), with_prompt)
    inputs["ref_chosen_logps"], inputs["ref_rejected_logps"] = ref_logprobs.chunk(2)
    return trainer._compute_loss(lambda **_: Outputs, inputs, False)


@functools.cache
def openrlhf():
    """Its modules, and its command line's defaults. Its math uses none of what is mocked here."""
    import peft  # noqa: F401
    import transformers.integrations.deepspeed  # noqa: F401

    unused = ["deepspeed", "flash_attn.bert_padding", "flash_attn.utils.distributed", "pylatexenc"]
    unused += [
        "openrlhf.trainer.ray" + part for part in ("", ".launcher", ".ppo_actor", ".ppo_critic")
    ]
    sys.modules.update({name: mock.MagicMock() for name in unused})
    try:
        from openrlhf.models import loss, utils
        from openrlhf.trainer.ppo_utils import experience_maker
        from openrlhf.utils import config

        with (
            mock.patch.object(sys, "argv", [""]),
            mock.patch.object(config, "hierarchize", side_effect=InterruptedError) as parsed,
            pytest.raises(InterruptedError),
        ):
            runpy.run_module("openrlhf.cli.train_ppo_ray", run_name="__main__")
    finally:
        for name in unused:
            del sys.modules[name]
    return SimpleNamespace(
        loss=loss,
        utils=utils,
        maker=experience_maker.RemoteExperienceMaker,
        args=lambda: config.hierarchize(*parsed.call_args.args),
    )


def openrlhf_advantages(estimator, scores, *, mask, kl, values=None, group_size=1):
    peer = openrlhf()
    args = peer.args()
    args.algo.advantage.estimator, args.rollout.n_samples_per_prompt = estimator, group_size
    maker = object.__new__(peer.maker)
    maker.strategy, maker.advantage_estimator = SimpleNamespace(args=args), estimator
    maker.kl_ctl = SimpleNamespace(value=args.algo.kl.init_coef)
    batch = SimpleNamespace(
        rewards=scores, index=range(len(scores)), info={}, kl=kl, action_mask=mask, values=values
    )
    return maker.compute_advantages_and_returns([batch])[0].advantages
