"""Checked collectives and PPO math for PyTorch tensors.

Tensors are borrowed through DLPack with their strides. Only one whose address is no multiple of its
element size, as a memory-mapped weight's may be, is copied.

Logits, tables and per-token inputs are float32, bfloat16 or float16, and per-token results are
float32. Indices are int32 or int64. A mask is bool, uint8, int32, int64 or float32, and means
"nonzero"; `None` makes every position live. A masked position contributes nothing and gets 0, even
if it holds NaN.

Per-token tensors are padded, (batch, seq), or with `cu_seqlens` packed, (tokens). Calls release the
GIL, use as many threads as PyTorch does, and name the caller's line in their errors.

The math takes CUDA tensors too, and joins the current stream of their device without waiting for
it. What only a kernel can see, such as a bad index, is raised by `synchronize` or `reduce_stats`.
"""

from ._native import (
    BatchCounts,
    ExceededLimit,
    LossStats,
    LossSummary,
    PolicyStats,
    PolicySummary,
    RewardStats,
    RewardSummary,
    Spread,
    TokenCount,
    ValueStats,
    ValueSummary,
)
from .advantages import gae, kl_rewards, whiten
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
from .cuda import built_with_cuda, synchronize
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
from .limits import ModelLimits, PreflightReport, preflight
from .logprobs import token_logprobs, token_logprobs_and_entropy
from .losses import aggregate_loss, policy_loss, token_kl, value_loss
from .process_group import connect_over
from .statistics import AdaptiveKLController, count_tokens, reduce_stats

__all__ = [
    "LOCAL",
    "AdaptiveKLController",
    "ArgumentError",
    "BatchCounts",
    "CollectiveMismatch",
    "Communicator",
    "CudaError",
    "Embedding",
    "ExceededLimit",
    "IndexOutOfRange",
    "LaunchError",
    "LockstepError",
    "LossStats",
    "LossSummary",
    "ModelLimits",
    "PeerFailure",
    "PeerTimeout",
    "PolicyStats",
    "PolicySummary",
    "PreflightReport",
    "RewardStats",
    "RewardSummary",
    "ShapeError",
    "Spread",
    "TokenCount",
    "ValueStats",
    "ValueSummary",
    "WaitWarning",
    "aggregate_loss",
    "all_gather",
    "all_reduce",
    "all_reduce_coalesced",
    "all_reduce_gradients",
    "barrier",
    "broadcast",
    "built_with_cuda",
    "check_embeddings",
    "connect",
    "connect_over",
    "count_tokens",
    "embed",
    "gae",
    "gather_rows",
    "kl_rewards",
    "policy_loss",
    "position_ids",
    "preflight",
    "reduce_stats",
    "synchronize",
    "token_kl",
    "token_logprobs",
    "token_logprobs_and_entropy",
    "value_loss",
    "whiten",
]
