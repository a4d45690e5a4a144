"""One call of each function on tensors, with its optional tensors, for any number of rows."""

import torch

import lockstep_torch as ls


def cases(rows=3, length=5):
    """Gives, by name, a function and its keyword arguments."""
    shape, vocab = (rows, length), 11

    def trained(*extents):
        return torch.randn(*extents).requires_grad_()

    mask = torch.arange(length) < torch.arange(rows)[:, None] * 2 + 1
    x, y, z = torch.randn(3, *shape).unbind()
    x, y, z, by_row = x.clone(), y.clone(), z.clone(), torch.randn(rows)
    tokens, offsets = torch.randint(vocab, shape), ls.row_offsets(mask)
    masked, local = {"mask": mask}, {"comm": ls.LOCAL, "mask": mask}
    scored = {"logits": trained(*shape, vocab), "tokens": tokens, "temperature": 0.7, **masked}
    looked_up = {"table": trained(vocab, 4), "indices": tokens, "padding_index": 1, **masked}
    pairs = {"chosen": trained(rows), "rejected": trained(rows), "normalizer": 3}
    shard = ls.VocabShard(ls.LOCAL, 0, vocab)
    heads = {"hidden": trained(*shape, 4), "weight": trained(vocab, 4), "bias": trained(vocab)}
    heads |= {"teacher_hidden": torch.randn(*shape, 2), "teacher_weight": torch.randn(vocab, 2)}
    lists = torch.stack([tokens, torch.randint(-1, vocab, shape)], 2)
    head = {"hidden": trained(*shape, 4), "weight": trained(vocab, 4), **masked}
    fused = {
        "tokens": tokens,
        "old_logprobs": x - 2,
        "advantages": by_row,
        "normalizer": 7,
        **masked,
    }
    listed = {
        "token_logprobs": scored,
        "token_logprobs_and_entropy": scored | {"kept": lists},
        "sharded_logprobs": scored | {"shard": shard},
        "linear_logprobs": head | {"tokens": tokens},
        "logprobs_at": scored | {"tokens": lists},
        "linear_logprobs_at": head | {"tokens": lists, "bias": trained(vocab), "logit_scale": 2},
        "full_kl": {"logits": trained(*shape, vocab), "ref_logits": torch.randn(*shape, vocab)},
        "full_divergence": {
            "logits": trained(*shape, vocab),
            "teacher_logits": torch.randn(*shape, vocab),
            "beta": 0.3,
            **masked,
        },
        "top_k_divergence": {
            "logprobs": (torch.rand(*shape, 2) - 2).requires_grad_(),
            "teacher_logprobs": torch.rand(*shape, 2) - 2,
            "tokens": torch.randint(-1, vocab, (*shape, 2)),
            **masked,
        },
        "linear_divergence": heads | masked,
        "linear_divergence_loss": heads | masked | {"token_weights": x, "beta": 1},
        "soft_cap": {"logits": trained(*shape, vocab), "cap": 2, **masked},
        "sample_tokens": {
            "logits": torch.randn(rows, vocab),
            "row_ids": torch.arange(rows),
            "seed": -3,
            "step": torch.tensor(4),
            "top_k": 5,
        },
        "sample_tokens_and_kept": {
            "logits": torch.randn(rows, vocab),
            "room": 6,
            "row_ids": torch.arange(rows),
            "top_k": 5,
            "output_tokens": tokens,
            "presence_penalty": 0.5,
        },
        "policy_loss": {
            "logprobs": trained(*shape),
            "old_logprobs": x,
            "advantages": by_row[:, None],
            "normalizer": ls.count_tokens(ls.LOCAL, mask),
            "entropy": trained(*shape),
            "entropy_weight": 0.1,
            "aggregation": "seq_mean_token_mean",
            **masked,
        },
        "logits_loss": fused | {"logits": trained(*shape, vocab), "entropy_weight": 0.1},
        "linear_loss": fused | head | {"old_logprobs": None, "bias": torch.randn(vocab)},
        "value_loss": {
            "values": trained(*shape),
            "old_values": x,
            "returns": y,
            "normalizer": mask.sum(),
            **masked,
        },
        "aggregate_loss": {"losses": trained(*shape), "normalizer": 2.5, "grad_scale": 2, **masked},
        "token_kl": {"logprobs": trained(*shape), "ref_logprobs": x, "estimator": "k3", **masked},
        "dpo_loss": pairs | {"ref_chosen": by_row, "ref_rejected": -by_row},
        "pairwise_loss": pairs,
        "kl_rewards": {"logprobs": x, "ref_logprobs": y, "scores": by_row, "beta": 0.1, **masked},
        "gae": {"rewards": trained(*shape), "values": y, "lam": by_row.sigmoid(), **masked},
        "discounted_returns": {"rewards": x, "gamma": 0.9, "baselines": by_row, **masked},
        "shape_scores": {"scores": by_row, "high": 0.5},
        "whiten": {"values": x, **local},
        "group_advantages": {"comm": ls.LOCAL, "scores": by_row, "group_size": rows},
        "count_tokens": {"comm": ls.LOCAL, "masks": [mask, mask[1:]]},
        "importance_weights": {"old_logprobs": x, "rollout_logprobs": y, "high": 2.0, **masked},
        "normalize_weights": {"weights": x.exp(), **local},
        "drop_stale_rows": {
            "logprobs": x,
            "rollout_logprobs": y,
            "advantages": by_row,
            "limit": 0.1,
            **masked,
        },
        "keep_above_quantile": {"values": z, "quantile": 0.5, **local},
        "sum_tokens": {"values": trained(int(mask.sum())), "mask": None, "cu_seqlens": offsets},
        "spread_to_tokens": {"values": trained(rows), "mean": True, **masked},
        "response_mask": {"tokens": tokens, "end_tokens": [1, 2], "generated": x > 0},
        "row_offsets": masked,
        "document_offsets": {"mask": tokens % 3, "max_documents": 50},
        "count_rollouts": {"rollouts": torch.arange(rows) // 2, **local},
        "remove_padding": {"values": trained(*shape, 2), **masked},
        "restore_padding": {
            "values": trained(int(mask.sum())),
            "cu_seqlens": offsets,
            "pad_value": -1,
            **masked,
        },
        "embed": looked_up,
        "sharded_embed": looked_up | {"shard": shard},
        "position_ids": masked,
    }
    return {name: (getattr(ls, name), arguments) for name, arguments in listed.items()}


def tensors_of(result):
    if isinstance(result, ls.TokenCount):
        return [ls.aggregate_loss(torch.ones(1, 1), mask=None, normalizer=result)]
    if isinstance(result, ls.FusedLoss):
        return [result.loss, result.logprobs.detach(), result.entropy.detach()]
    return list(result) if isinstance(result, tuple | list) else [result]


def with_gradients(result, arguments):
    """A call's tensors, then the gradients of a function of them."""
    outputs = tensors_of(result)
    total = sum(each.sin().sum() for each in outputs if each.requires_grad)
    if not torch.is_tensor(total):
        return outputs
    inputs = [x for x in arguments.values() if torch.is_tensor(x) and x.requires_grad]
    return [*outputs, *torch.autograd.grad(total, inputs)]
