"""Checked collectives and RLHF math for PyTorch tensors.

Tensors are borrowed through DLPack with their strides. Only one whose address is no multiple of its
element size, as a memory-mapped weight's may be, is copied.

Logits, tables and per-token inputs are float32, bfloat16 or float16, and per-token results are
float32. Indices are int32, int64, uint16 or uint32.
A mask is bool, uint8, int32, int64 or float32, and means
"nonzero"; `None` makes every position live. A masked position contributes nothing and gets 0, even
if it holds NaN.

Per-token tensors are padded, (batch, seq), or with `cu_seqlens` packed, (tokens). Calls release the
GIL, use as many threads as PyTorch does, and name the caller's line in their errors.

A `preset`, such as "verl", replaces a call's conventions by that trainer's.

The math takes CUDA tensors too, and runs asynchronously on the current stream of their device.
`synchronize` or `reduce_stats` raises the errors that only a kernel can see, such as a bad index.
"""

# First, since under LOCKSTEP_CHECK it imports modules of this package, which must not be half done.
import torch  # noqa: F401

from ._count import TokenCount
from ._native import (
    BatchCounts,
    ExceededLimit,
    ImportanceStats,
    ImportanceSummary,
    LossStats,
    LossSummary,
    Moments,
    PolicyStats,
    PolicySummary,
    PreferenceStats,
    PreferenceSummary,
    RewardStats,
    RewardSummary,
    RowPlan,
    Spread,
    TokenOrigin,
    ValueStats,
    ValueSummary,
)
from .advantages import (
    GroupAdvantages,
    discounted_returns,
    gae,
    group_advantages,
    kl_rewards,
    shape_scores,
    whiten,
)
from .check import install
from .collectives import (
    all_gather,
    all_reduce,
    all_reduce_coalesced,
    all_reduce_gradients,
    barrier,
    broadcast,
    gather_rows,
)
from .communicator import LOCAL, Communicator, connect
from .context import ContextShard
from .controllers import AdaptiveKLController, FixedKLController, RunningMoments
from .cuda import built_with_cuda, synchronize
from .distillation import full_divergence, top_k_divergence
from .embedding import Embedding, check_embeddings, embed, position_ids
from .errors import (
    ArgumentError,
    CollectiveMismatch,
    CudaError,
    IndexOutOfRange,
    LaunchError,
    LockstepError,
    PeerFailure,
    PeerTimeout,
    ShapeError,
    WaitWarning,
)
from .fused_losses import FusedLoss, linear_loss, logits_loss
from .given_tokens import linear_logprobs_at, logprobs_at
from .limits import ModelLimits, PreflightReport, preflight
from .linear import linear_logprobs
from .linear_distillation import linear_divergence, linear_divergence_loss
from .logits import KeptSamples, Samples, full_kl, sample_tokens, sample_tokens_and_kept, soft_cap
from .logprobs import token_logprobs, token_logprobs_and_entropy
from .losses import aggregate_loss, dpo_loss, pairwise_loss, policy_loss, token_kl, value_loss
from .process_group import connect_over
from .rows import (
    Responses,
    document_offsets,
    remove_padding,
    response_mask,
    restore_padding,
    row_offsets,
    spread_to_tokens,
    sum_tokens,
)
from .shards import VocabShard, sharded_embed, sharded_logprobs
from .statistics import (
    Rollouts,
    count_rollouts,
    count_rows,
    count_tokens,
    masked_moments,
    reduce_stats,
)
from .uneven import (
    Metric,
    ReducedMetric,
    agree_on_steps,
    balance_by_count,
    balance_by_tokens,
    count_ranks,
    minibatches,
    pad_to_common,
    rebalance_rows,
    reduce_metrics,
    require_equal,
    restore_rows,
)
from .weights import (
    ImportanceWeights,
    drop_stale_rows,
    importance_weights,
    keep_above_quantile,
    normalize_weights,
)
from .workers import (
    PublishResult,
    RolloutEvent,
    RolloutWorker,
    TensorPart,
    WorkerPool,
    WorkerStatus,
)

__all__ = [
    "LOCAL",
    "AdaptiveKLController",
    "ArgumentError",
    "BatchCounts",
    "CollectiveMismatch",
    "Communicator",
    "ContextShard",
    "CudaError",
    "Embedding",
    "ExceededLimit",
    "FixedKLController",
    "FusedLoss",
    "GroupAdvantages",
    "ImportanceStats",
    "ImportanceSummary",
    "ImportanceWeights",
    "IndexOutOfRange",
    "KeptSamples",
    "LaunchError",
    "LockstepError",
    "LossStats",
    "LossSummary",
    "Metric",
    "ModelLimits",
    "Moments",
    "PeerFailure",
    "PeerTimeout",
    "PolicyStats",
    "PolicySummary",
    "PreferenceStats",
    "PreferenceSummary",
    "PreflightReport",
    "PublishResult",
    "ReducedMetric",
    "Responses",
    "RewardStats",
    "RewardSummary",
    "RolloutEvent",
    "RolloutWorker",
    "Rollouts",
    "RowPlan",
    "RunningMoments",
    "Samples",
    "ShapeError",
    "Spread",
    "TensorPart",
    "TokenCount",
    "TokenOrigin",
    "ValueStats",
    "ValueSummary",
    "VocabShard",
    "WaitWarning",
    "WorkerPool",
    "WorkerStatus",
    "aggregate_loss",
    "agree_on_steps",
    "all_gather",
    "all_reduce",
    "all_reduce_coalesced",
    "all_reduce_gradients",
    "balance_by_count",
    "balance_by_tokens",
    "barrier",
    "broadcast",
    "built_with_cuda",
    "check_embeddings",
    "connect",
    "connect_over",
    "count_ranks",
    "count_rollouts",
    "count_rows",
    "count_tokens",
    "discounted_returns",
    "document_offsets",
    "dpo_loss",
    "drop_stale_rows",
    "embed",
    "full_divergence",
    "full_kl",
    "gae",
    "gather_rows",
    "group_advantages",
    "importance_weights",
    "install",
    "keep_above_quantile",
    "kl_rewards",
    "linear_divergence",
    "linear_divergence_loss",
    "linear_logprobs",
    "linear_logprobs_at",
    "linear_loss",
    "logits_loss",
    "logprobs_at",
    "masked_moments",
    "minibatches",
    "normalize_weights",
    "pad_to_common",
    "pairwise_loss",
    "policy_loss",
    "position_ids",
    "preflight",
    "rebalance_rows",
    "reduce_metrics",
    "reduce_stats",
    "remove_padding",
    "require_equal",
    "response_mask",
    "restore_padding",
    "restore_rows",
    "row_offsets",
    "sample_tokens",
    "sample_tokens_and_kept",
    "shape_scores",
    "sharded_embed",
    "sharded_logprobs",
    "soft_cap",
    "spread_to_tokens",
    "sum_tokens",
    "synchronize",
    "token_kl",
    "token_logprobs",
    "token_logprobs_and_entropy",
    "top_k_divergence",
    "value_loss",
    "whiten",
]
