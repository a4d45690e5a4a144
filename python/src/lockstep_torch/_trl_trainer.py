"""The trainer that `lockstep_torch.trl` gives, once it has checked TRL's version."""

import importlib
import math
from typing import Any

import torch
from torch import Tensor

from ._trl_head import Head, LossHead, replacing_the_head, warn_of_fallback
from .losses import policy_loss, token_kl

_Base: Any = importlib.import_module("trl").GRPOTrainer

_OBJECTIVES = {
    **dict.fromkeys(("grpo", "bnpo", "dr_grpo", "dapo", "luspo"), "clipped"),
    "cispo": "cispo",
    "sapo": "sapo",
    "vespo": "reinforce",
}


class GRPOTrainer(_Base):  # type: ignore[misc]
    """`trl.GRPOTrainer`, with the same arguments, results and metrics.

    Its log-probs come from `linear_logprobs`, and its loss from `linear_loss` or `policy_loss`.
    Where an option asks for more than those do, TRL's own code computes that part, and a warning
    names the option.
    """

    _head = Head()

    def _get_per_token_logps_and_entropies(self, *arguments: Any, **named: Any) -> Any:
        with replacing_the_head(self._head):
            return super()._get_per_token_logps_and_entropies(*arguments, **named)

    def _compute_loss(self, model: torch.nn.Module, inputs: dict[str, Any]) -> Any:
        if warn_of_fallback("loss", self._beyond_lockstep()):
            return super()._compute_loss(model, inputs)
        mask = inputs["completion_mask"] * inputs.get("tool_mask", 1)
        advantages = inputs["advantages"].float().reshape(len(mask), -1)
        old = inputs.get("old_per_token_logps")
        options: dict[str, Any] = self._loss_options() | {
            "old_logprobs": old,
            "advantages": advantages.expand_as(mask),
            "mask": mask,
            "normalizer": self._divisor(inputs, mask),
            "ref_logprobs": inputs["ref_per_token_logps"] if self.beta != 0 else None,
        }
        logprobs, entropy, loss = self._run_model(model, inputs, options)
        current = logprobs.detach()
        old = options["old_logprobs"] = current if old is None else old
        log_ratio = current - old

        watched = {"entropy": entropy.detach()} | self._clipping(log_ratio, advantages, mask)
        if self.beta != 0:
            reference = options["ref_logprobs"]
            kl = token_kl(current, ref_logprobs=reference, mask=mask, estimator="k3", preset="trl")
            watched["kl"] = kl * log_ratio.exp() if self.args.use_bias_correction_kl else kl
        if self.loss_type == "vespo":
            names = "k_pos", "lambda_pos", "k_neg", "lambda_neg"
            settings = {name: getattr(self.args, f"vespo_{name}") for name in names}
            weights = self.get_gamma_weights(advantages, log_ratio, mask, None, **settings)
            watched["vespo/phi_seq_mean"], options["weights"] = weights, weights.expand_as(mask)
        self._record(watched, mask)
        return policy_loss(logprobs, **options) if loss is None else loss

    def _run_model(
        self, model: torch.nn.Module, inputs: dict[str, Any], options: dict[str, Any]
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """The log-probs, the entropy, and the loss if the head could find it in the same pass."""
        head, score = (
            LossHead(inputs["completion_mask"], options),
            self._get_per_token_logps_and_entropies,
        )
        # VESPO's weights depend on the log-probs, and a subclass may change those.
        is_ours = getattr(score, "__func__", None) is GRPOTrainer._get_per_token_logps_and_entropies
        if is_ours and self.loss_type != "vespo":
            self._head = head
        try:
            scored, entropy, _ = score(
                model,
                torch.cat([inputs["prompt_ids"], inputs["completion_ids"]], 1),
                torch.cat([inputs["prompt_mask"], inputs["completion_mask"]], 1),
                inputs["completion_ids"].shape[1],
                compute_entropy=True,
                images=inputs.get("images"),
                sampling_mask=inputs.get("sampling_mask"),
            )
        finally:
            self._head = Head()
        if head.logprobs is None:
            return scored, entropy, None
        return head.logprobs, entropy, scored.sum()

    def _beyond_lockstep(self) -> dict[str, bool]:
        objective, delta = _OBJECTIVES.get(self.loss_type), self.args.delta
        level = self.importance_sampling_level
        return {
            f"loss_type={self.loss_type!r}": objective is None,
            f"importance_sampling_level={level!r}": level not in ("token", "sequence"),
            # At 0 every new ratio lies on the bound, where PyTorch halves the gradient.
            "epsilon of 0 or less, or infinite": not all(
                0 < each < float("inf") for each in (self.epsilon_low, self.epsilon_high)
            ),
            "a negative beta": self.beta < 0,
            "epsilon_high below 1 with cispo": objective == "cispo" and self.epsilon_high < 1,
            "delta within the clipping range": (
                objective == "clipped" and delta is not None and delta <= 1.001 + self.epsilon_high
            ),
            "top_entropy_quantile": self.top_entropy_quantile < 1,
            "off_policy_mask_threshold": self.off_policy_mask_threshold is not None,
            "entropy_coef or use_adaptive_entropy": self._entropy_bonus_enabled,
            "router_aux_loss_coef": self.aux_loss_enabled,
            "vllm_importance_sampling_correction": (
                self.use_vllm and self.vllm_importance_sampling_correction
            ),
        }

    def _loss_options(self) -> dict[str, Any]:
        objective = _OBJECTIVES[self.loss_type]
        by_row = self.loss_type in ("grpo", "sapo")
        own: dict[str, dict[str, Any]] = {
            "clipped": {
                "clip_low": self.epsilon_low,
                "clip_high": self.epsilon_high,
                "dual_clip": self.args.delta,
            },
            "cispo": {"clip_low": 1, "clip_high": self.epsilon_high - 1},
            "sapo": {
                "sapo_positive": self.args.sapo_temperature_pos,
                "sapo_negative": self.args.sapo_temperature_neg,
            },
        }
        return own.get(objective, {}) | {
            "objective": objective,
            "ratio": self.importance_sampling_level,
            "aggregation": "seq_mean_token_mean" if by_row else "token_mean",
            "kl_weight": self.beta,
            "kl_times_ratio": self.args.use_bias_correction_kl,
            "preset": "trl",
        }

    def _divisor(self, inputs: dict[str, Any], mask: Tensor) -> Any:
        """What TRL divides this micro-batch's sum by. DDP then averages over the ranks."""
        is_training = self.model.training
        accumulated = self.current_gradient_accumulation_steps if is_training else 1
        if self.loss_type in ("dapo", "cispo", "vespo"):
            parts = self.args.steps_per_generation if is_training else 1
            tokens = inputs["num_items_in_batch"].clamp(min=1)
            return tokens * (accumulated / parts / self.accelerator.num_processes)
        if self.loss_type == "bnpo":
            return mask.sum().clamp(min=1) * accumulated
        length = self.max_completion_length if self.loss_type == "dr_grpo" else 1
        return len(mask) * length * accumulated

    def _clipping(self, log_ratio: Tensor, advantages: Tensor, mask: Tensor) -> dict[str, Tensor]:
        """Which tokens TRL counts as clipped, or which rows if they have one ratio each."""
        if self.importance_sampling_level == "sequence":
            lengths = mask.sum(1, keepdim=True).clamp(min=1)
            log_ratio = (log_ratio * mask).sum(1, keepdim=True) / lengths
        ratio, objective = log_ratio.exp(), _OBJECTIVES[self.loss_type]
        if objective == "cispo":
            return {"cispo_clip_ratio": (advantages > 0) & (ratio > self.epsilon_high)}
        if objective != "clipped":
            return {}
        low = (advantages < 0) & (ratio < 1 - self.epsilon_low)
        high = (advantages > 0) & (ratio > 1 + self.epsilon_high)
        flags = {"low": low, "high": high, "region": low | high}
        return {f"clip_ratio/{name}_mean": each for name, each in flags.items()}

    def _record(self, watched: dict[str, Tensor], mask: Tensor) -> None:
        """Adds each mean over all ranks to TRL's metrics, with one collective for them all."""
        columns = []
        for values in watched.values():
            # TRL takes a single column as one value for each row, even for an empty row.
            counted = mask if values.shape[1] > 1 else torch.ones_like(mask[:, :1])
            columns.append(torch.stack([(values.float() * counted).sum(1), counted.sum(1).float()]))
        rows = self.accelerator.gather(torch.stack(columns).permute(2, 0, 1).contiguous()).cpu()
        metrics = self._metrics["train" if self.model.training else "eval"]
        extremes = {"clip_ratio/low_mean": min, "clip_ratio/high_mean": max}
        for name, (sums, counts) in zip(watched, rows.permute(1, 2, 0), strict=True):
            metrics[name].append(float(sums.sum() / counts.sum().clamp(min=1)))
            if extreme := extremes.get(name):
                of_rows = extreme((sums / counts)[counts > 0].tolist(), default=math.nan)
                metrics[name.replace("mean", extreme.__name__)].append(of_rows)
