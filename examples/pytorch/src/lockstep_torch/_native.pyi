import enum
from collections.abc import Sequence
from typing import overload

class Executor:
    def __init__(self, threads: int, file: str, line: int) -> None: ...
    @property
    def threads(self) -> int: ...

class StreamExecutor:
    @property
    def place(self) -> str: ...

class Context:
    def __init__(self, executor: Executor, file: str, line: int) -> None: ...
    @property
    def place(self) -> str: ...
    def run_on(self, stream: StreamExecutor) -> None: ...

def built_with_cuda() -> bool: ...
def open_stream(call: Context, device: int, stream: int, place: str) -> StreamExecutor: ...

class Operand:
    def __init__(self) -> None: ...
    @property
    def address(self) -> int: ...

def borrow(call: Context, dlpack: object, offsets: Operand | None) -> Operand: ...

class Op(enum.Enum):
    sum = 0

    mean = 1

    min = 2

    max = 3

class Group:
    def __init__(self) -> None: ...
    @property
    def scope(self) -> str: ...
    @scope.setter
    def scope(self, arg: str, /) -> None: ...
    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def has_failed(self) -> bool: ...
    def flight_record(self) -> list[str]: ...
    def abort(self, reason: str, file: str, line: int) -> None: ...
    def leave(self) -> None: ...

DEFAULT_BUCKET_BYTES: int = 26214400

def connect(call: Context, timeout: float | None, warn_after: float) -> Group: ...
def connect_over(
    call: Context, transport: object, timeout: float | None, warn_after: float
) -> Group: ...
def barrier(call: Context, group: Group, label: str) -> None: ...
def all_reduce(call: Context, group: Group, tensor: Operand, op: Op, label: str) -> None: ...
def all_reduce_coalesced(
    call: Context, group: Group, tensors: Sequence[Operand], op: Op, bucket_bytes: int, label: str
) -> None: ...
def all_gather(call: Context, group: Group, tensor: Operand, out: Operand, label: str) -> None: ...
def broadcast(call: Context, group: Group, tensor: Operand, root: int, label: str) -> None: ...
def token_logprobs(
    call: Context,
    logits: Operand,
    tokens: Operand,
    mask: Operand,
    logprobs: Operand,
    entropy: Operand,
    logsumexp: Operand,
    temperature: float,
    ignore_index: int | None,
    refuse_non_finite: bool,
    name: str,
) -> None: ...
def token_logprobs_grad(
    call: Context,
    logits: Operand,
    tokens: Operand,
    mask: Operand,
    grad_logprobs: Operand,
    grad_entropy: Operand,
    logsumexp: Operand,
    entropy: Operand,
    grad: Operand,
    temperature: float,
    ignore_index: int | None,
) -> None: ...
def embed(
    call: Context, table: Operand, indices: Operand, mask: Operand, out: Operand, name: str
) -> None: ...
def embed_grad(
    call: Context,
    grad_table: Operand,
    indices: Operand,
    mask: Operand,
    grad_out: Operand,
    padding_index: int | None,
    name: str,
) -> None: ...
def position_ids(
    call: Context, mask: Operand, positions: Operand, pad_value: int | None
) -> None: ...

class Limits:
    def __init__(
        self, name: str, vocabulary: int, positions: int | None, generates: bool
    ) -> None: ...

class ExceededLimit:
    """One table that a batch would overrun."""

    @property
    def model(self) -> str: ...
    @property
    def table(self) -> str: ...
    @property
    def row(self) -> int: ...
    @property
    def column(self) -> int: ...
    @property
    def value(self) -> int: ...
    @property
    def bound(self) -> int: ...
    @property
    def message(self) -> str: ...

class Report:
    @property
    def exceeded(self) -> list[ExceededLimit]: ...
    @property
    def longest_row(self) -> int: ...
    @property
    def fitting_length(self) -> int | None: ...
    @property
    def fitting_new_tokens(self) -> int | None: ...
    def require_ok(self, call: Context) -> None: ...

def preflight(
    call: Context, models: Sequence[Limits], tokens: Operand, mask: Operand, new_tokens: int
) -> Report: ...

class TokenCount:
    """Live tokens and rows, over all ranks. Reading one waits for its GPU."""

    @property
    def tokens(self) -> int: ...
    @property
    def rows(self) -> int: ...
    def __repr__(self) -> str: ...

@overload
def place_of(kept: TokenCount) -> str: ...
@overload
def place_of(kept: PolicyStats) -> str: ...
@overload
def place_of(kept: ValueStats) -> str: ...
@overload
def place_of(kept: LossStats) -> str: ...
@overload
def place_of(kept: RewardStats) -> str: ...
@overload
def place_of(kept: PreferenceStats) -> str: ...
@overload
def place_of(kept: ImportanceStats) -> str: ...

class TokenOrigin:
    """A rank, its call with these statistics, and the place there."""

    @property
    def rank(self) -> int: ...
    @property
    def call(self) -> int: ...
    @property
    def row(self) -> int: ...
    @property
    def column(self) -> int: ...
    def __repr__(self) -> str: ...

class BatchCounts:
    """Live tokens, rows with one, and non-finite inputs."""

    @property
    def tokens(self) -> int: ...
    @property
    def rows(self) -> int: ...
    @property
    def non_finite(self) -> int: ...
    @property
    def first_non_finite(self) -> TokenOrigin | None: ...
    def __repr__(self) -> str: ...

class PolicySummary(BatchCounts):
    """The loss, and means over live tokens."""

    @property
    def loss(self) -> float: ...
    @property
    def clip_fraction(self) -> float: ...
    @property
    def clip_low_fraction(self) -> float: ...
    @property
    def clip_high_fraction(self) -> float: ...
    @property
    def dual_clip_fraction(self) -> float: ...
    @property
    def approx_kl_k1(self) -> float: ...
    @property
    def approx_kl_k2(self) -> float: ...
    @property
    def approx_kl_k3(self) -> float: ...
    @property
    def ratio_mean(self) -> float: ...
    @property
    def ratio_min(self) -> float: ...
    @property
    def ratio_max(self) -> float: ...
    @property
    def row_clip_low_fraction(self) -> float: ...
    @property
    def row_clip_high_fraction(self) -> float: ...
    @property
    def cispo_clip_fraction(self) -> float: ...
    @property
    def kl_per_token(self) -> float: ...
    @property
    def kl_per_row(self) -> float: ...
    @property
    def entropy(self) -> float: ...

class Spread:
    """Over live tokens. The deviation is divided by N."""

    @property
    def mean(self) -> float: ...
    @property
    def std(self) -> float: ...
    @property
    def min(self) -> float: ...
    @property
    def max(self) -> float: ...
    def __repr__(self) -> str: ...

class ValueSummary(BatchCounts):
    """The loss, and means over live tokens."""

    @property
    def loss(self) -> float: ...
    @property
    def clip_fraction(self) -> float: ...
    @property
    def mean_squared_error(self) -> float: ...
    @property
    def explained_variance(self) -> float: ...
    @property
    def values(self) -> Spread: ...
    @property
    def returns(self) -> Spread: ...

class LossSummary(BatchCounts):
    """The aggregated loss."""

    @property
    def loss(self) -> float: ...

class RewardSummary(BatchCounts):
    """Means over the rows with a live token."""

    @property
    def kl_per_token(self) -> float: ...
    @property
    def kl_per_row(self) -> float: ...
    @property
    def kl_per_row_token(self) -> float: ...
    @property
    def score(self) -> float: ...

class PreferenceSummary(BatchCounts):
    """The loss, and means over pairs."""

    @property
    def loss(self) -> float: ...
    @property
    def accuracy(self) -> float: ...
    @property
    def chosen_reward(self) -> float: ...
    @property
    def rejected_reward(self) -> float: ...

class ImportanceSummary(BatchCounts):
    """Over live tokens. A gap is |old - rollout|."""

    @property
    def gap_mean(self) -> float: ...
    @property
    def gap_max(self) -> float: ...
    @property
    def weight_mean(self) -> float: ...
    @property
    def effective_fraction(self) -> float: ...
    @property
    def outside_fraction(self) -> float: ...

class Moments:
    """Of the live values of all ranks."""

    @property
    def count(self) -> int: ...
    @property
    def mean(self) -> float: ...
    @property
    def variance(self) -> float: ...
    @property
    def unbiased_variance(self) -> float: ...
    def __repr__(self) -> str: ...

class PolicyStats:
    """Sums that `policy_loss` adds to."""

    def __init__(self) -> None: ...
    def reset(self) -> None:
        """Forgets all that was added. They keep their device and stream."""

class ValueStats:
    """Sums that `value_loss` adds to."""

    def __init__(self) -> None: ...
    def reset(self) -> None:
        """Forgets all that was added. They keep their device and stream."""

class LossStats:
    """Sums that `aggregate_loss` adds to."""

    def __init__(self) -> None: ...
    def reset(self) -> None:
        """Forgets all that was added. They keep their device and stream."""

class RewardStats:
    """Sums that `kl_rewards` adds to."""

    def __init__(self) -> None: ...
    def reset(self) -> None:
        """Forgets all that was added. They keep their device and stream."""

class PreferenceStats:
    """Sums that the losses on pairs add to."""

    def __init__(self) -> None: ...
    def reset(self) -> None:
        """Forgets all that was added. They keep their device and stream."""

class ImportanceStats:
    """Sums that `importance_weights` adds to."""

    def __init__(self) -> None: ...
    def reset(self) -> None:
        """Forgets all that was added. They keep their device and stream."""

def count_rows(call: Context, group: Group, rows: int, label: str) -> int: ...
def count_tokens(
    call: Context, group: Group, masks: Sequence[Operand], label: str
) -> TokenCount: ...
def reduce_stats(
    call: Context,
    group: Group,
    stats: PolicyStats | ValueStats | LossStats | RewardStats | PreferenceStats | ImportanceStats,
    label: str,
) -> (
    PolicySummary
    | ValueSummary
    | LossSummary
    | RewardSummary
    | PreferenceSummary
    | ImportanceSummary
): ...
def synchronize(call: Context) -> None: ...

class Controller:
    def __init__(self, call: Context, beta: float, target: float, horizon: float) -> None: ...
    def state_bytes(self) -> bytes: ...
    def restore(self, call: Context, saved: bytes) -> None: ...
    def save(self, call: Context, path: str) -> None: ...
    def load(self, call: Context, path: str) -> None: ...
    @property
    def beta(self) -> float: ...
    def update(self, call: Context, kl: float, sequences: int) -> float: ...

class FixedController:
    def __init__(self, call: Context, beta: float) -> None: ...
    def state_bytes(self) -> bytes: ...
    def restore(self, call: Context, saved: bytes) -> None: ...
    def save(self, call: Context, path: str) -> None: ...
    def load(self, call: Context, path: str) -> None: ...
    @property
    def beta(self) -> float: ...

class Running:
    def __init__(self) -> None: ...
    def state_bytes(self) -> bytes: ...
    def restore(self, call: Context, saved: bytes) -> None: ...
    def save(self, call: Context, path: str) -> None: ...
    def load(self, call: Context, path: str) -> None: ...
    @property
    def total(self) -> Moments: ...
    @property
    def scale(self) -> float: ...
    def update(self, call: Context, batch: Moments) -> None: ...

class Preset(enum.Enum):
    none = 0

    verl = 1

    openrlhf = 2

    trl = 3

    trlx = 4

    trlx_distributed = 5

    deepspeed_chat = 6

class Aggregation(enum.Enum):
    token_mean = 0

    seq_mean_token_mean = 1

    seq_mean_token_sum = 2

class RatioLevel(enum.Enum):
    token = 0

    sequence = 1

    sequence_token = 2

class PolicyObjective(enum.Enum):
    clipped = 0

    cispo = 1

    sapo = 2

    reinforce = 3

class DPOObjective(enum.Enum):
    sigmoid = 0

    robust = 1

    hinge = 2

    ipo = 3

class KLEstimator(enum.Enum):
    k1 = 0

    abs = 1

    k2 = 2

    k3 = 3

    k1_with_k2_gradient = 4

    k3_with_k2_gradient = 5

def policy_loss(
    call: Context,
    logprobs: Operand,
    old_logprobs: Operand,
    advantages: Operand,
    mask: Operand,
    normalizer: TokenCount | float,
    loss: Operand,
    grad: Operand,
    stats: PolicyStats | None,
    clip_low: float,
    clip_high: float,
    dual_clip: float | None,
    log_ratio_clamp: float | None,
    ratio: RatioLevel,
    weights: Operand,
    aggregation: Aggregation,
    objective: PolicyObjective,
    sapo_positive: float,
    sapo_negative: float,
    ref_logprobs: Operand,
    kl_weight: float,
    estimator: KLEstimator,
    kl_log_ratio_clamp: float | None,
    kl_clamp: float | None,
    kl_times_ratio: bool,
    entropy: Operand,
    entropy_weight: float,
    grad_entropy: Operand,
    preset: Preset,
) -> None: ...
def value_loss(
    call: Context,
    values: Operand,
    old_values: Operand,
    returns: Operand,
    mask: Operand,
    normalizer: TokenCount | float,
    loss: Operand,
    grad: Operand,
    stats: ValueStats | None,
    clip: float | None,
    aggregation: Aggregation,
) -> None: ...
def aggregate_loss(
    call: Context,
    losses: Operand,
    mask: Operand,
    normalizer: TokenCount | float,
    loss: Operand,
    grad: Operand,
    stats: LossStats | None,
    aggregation: Aggregation,
) -> None: ...
def dpo_loss(
    call: Context,
    chosen: Operand,
    rejected: Operand,
    ref_chosen: Operand,
    ref_rejected: Operand,
    mask: Operand,
    normalizer: TokenCount | float,
    loss: Operand,
    grad_chosen: Operand,
    grad_rejected: Operand,
    stats: PreferenceStats | None,
    beta: float,
    objective: DPOObjective,
    label_smoothing: float,
) -> None: ...
def pairwise_loss(
    call: Context,
    chosen: Operand,
    rejected: Operand,
    margins: Operand,
    mask: Operand,
    normalizer: TokenCount | float,
    loss: Operand,
    grad_chosen: Operand,
    grad_rejected: Operand,
    stats: PreferenceStats | None,
    centering: float,
    aggregation: Aggregation,
) -> None: ...
def token_kl(
    call: Context,
    logprobs: Operand,
    ref_logprobs: Operand,
    mask: Operand,
    kl: Operand,
    grad: Operand,
    estimator: KLEstimator,
    log_ratio_clamp: float | None,
    kl_clamp: float | None,
    preset: Preset,
) -> None: ...

class ScorePlacement(enum.Enum):
    last_token = 0

    after_last_token = 1

class HoleRule(enum.Enum):
    skip = 0

    zero = 1

class GroupBaseline(enum.Enum):
    mean = 0

    leave_one_out = 1

class GroupScale(enum.Enum):
    group = 0

    batch = 1

    none = 2

class WeightLevel(enum.Enum):
    token = 0

    sequence_sum = 1

    sequence_mean = 2

class OutsideRule(enum.Enum):
    truncate = 0

    zero = 1

def shape_scores(
    call: Context,
    scores: Operand,
    out: Operand,
    ended: Operand,
    unended_penalty: float,
    lengths: Operand,
    max_length: int,
    overlong_buffer: int,
    overlong_penalty: float,
    scale: float,
    low: float | None,
    high: float | None,
) -> None: ...
def kl_rewards(
    call: Context,
    logprobs: Operand,
    ref_logprobs: Operand,
    scores: Operand,
    token_scores: Operand,
    mask: Operand,
    rewards: Operand,
    stats: RewardStats | None,
    beta: float,
    estimator: KLEstimator,
    log_ratio_clamp: float | None,
    kl_clamp: float | None,
    score_clip: float | None,
    placement: ScorePlacement,
    preset: Preset,
) -> None: ...
def gae(
    call: Context,
    rewards: Operand,
    values: Operand,
    mask: Operand,
    advantages: Operand,
    returns: Operand,
    gamma: float,
    lam: float,
    holes: HoleRule,
    bootstrap: Operand,
    row_lambdas: Operand,
    returns_lam: float | None,
    preset: Preset,
) -> None: ...
def discounted_returns(
    call: Context,
    rewards: Operand,
    mask: Operand,
    returns: Operand,
    advantages: Operand,
    baselines: Operand,
    gamma: float,
    holes: HoleRule,
    preset: Preset,
) -> None: ...
def group_advantages(
    call: Context,
    group: Group,
    scores: Operand,
    groups: Operand,
    group_size: int | None,
    advantages: Operand,
    flat: Operand,
    baseline: GroupBaseline,
    scale: GroupScale,
    eps: float,
    keep_lone_scores: bool,
    label: str,
    preset: Preset,
) -> None: ...
def whiten(
    call: Context,
    group: Group,
    values: Operand,
    mask: Operand,
    out: Operand,
    eps: float,
    variance_floor: float,
    unbiased: bool,
    keep_mean: bool,
    per_row: bool,
    label: str,
    preset: Preset,
) -> None: ...
def masked_moments(
    call: Context, group: Group, values: Operand, mask: Operand, label: str
) -> Moments: ...
def importance_weights(
    call: Context,
    old_logprobs: Operand,
    rollout_logprobs: Operand,
    mask: Operand,
    weights: Operand,
    kept: Operand,
    stats: ImportanceStats | None,
    level: WeightLevel,
    low: float,
    high: float | None,
    outside: OutsideRule,
    judged_by: WeightLevel,
    log_ratio_clamp: float | None,
) -> None: ...
def normalize_weights(
    call: Context,
    group: Group,
    weights: Operand,
    mask: Operand,
    out: Operand,
    mean_of_rows: bool,
    label: str,
) -> None: ...
def drop_stale_rows(
    call: Context,
    logprobs: Operand,
    rollout_logprobs: Operand,
    advantages: Operand,
    mask: Operand,
    weights: Operand,
    out: Operand,
    most_drift: float,
) -> None: ...
def keep_above_quantile(
    call: Context,
    group: Group,
    values: Operand,
    mask: Operand,
    weights: Operand,
    out: Operand,
    quantile: float,
    label: str,
) -> float: ...
def sum_tokens(call: Context, values: Operand, mask: Operand, out: Operand, mean: bool) -> None: ...
def spread_to_tokens(
    call: Context, values: Operand, mask: Operand, out: Operand, mean: bool
) -> None: ...
def response_mask(
    call: Context,
    tokens: Operand,
    end_tokens: Sequence[int],
    mask: Operand,
    lengths: Operand,
    ended: Operand,
) -> None: ...
def row_offsets(call: Context, mask: Operand, cu_seqlens: Operand) -> None: ...
def remove_padding(call: Context, values: Operand, mask: Operand, out: Operand) -> None: ...
def restore_padding(
    call: Context, values: Operand, mask: Operand, out: Operand, pad_value: int | float
) -> None: ...

class Shard:
    def __init__(self, group: Group, first: int, vocabulary: int) -> None: ...

class Multiplier:
    def __init__(self, multiply: object, device: int) -> None: ...

def full_kl(
    call: Context,
    logits: Operand,
    ref_logits: Operand,
    mask: Operand,
    kl: Operand,
    grad_kl: Operand,
    grad: Operand,
    temperature: float,
) -> None: ...
def soft_cap(call: Context, logits: Operand, mask: Operand, out: Operand, cap: float) -> None: ...
def soft_cap_grad(
    call: Context, capped: Operand, mask: Operand, grad_out: Operand, grad: Operand, cap: float
) -> None: ...
def sample_tokens(
    call: Context,
    logits: Operand,
    row_ids: Operand,
    mask: Operand,
    tokens: Operand,
    logprobs: Operand,
    filtered_logprobs: Operand,
    seed: int,
    step: int,
    steps: Operand,
    temperature: float,
    top_k: int | None,
    top_p: float,
    min_p: float,
    greedy: bool,
) -> None: ...
def linear_logprobs(
    call: Context,
    hidden: Operand,
    weight: Operand,
    product: Multiplier,
    tokens: Operand,
    mask: Operand,
    logprobs: Operand,
    entropy: Operand,
    logsumexp: Operand,
    temperature: float,
    ignore_index: int | None,
    cap: float | None,
    workspace_bytes: int,
    most_live_tokens: int | None,
    shard: Shard | None,
    name: str,
    label: str,
) -> None: ...
def linear_logprobs_grad(
    call: Context,
    hidden: Operand,
    weight: Operand,
    product: Multiplier,
    tokens: Operand,
    mask: Operand,
    grad_logprobs: Operand,
    grad_entropy: Operand,
    logsumexp: Operand,
    entropy: Operand,
    grad_hidden: Operand,
    grad_weight: Operand,
    temperature: float,
    ignore_index: int | None,
    cap: float | None,
    workspace_bytes: int,
    most_live_tokens: int | None,
    shard: Shard | None,
    name: str,
) -> None: ...
def sharded_logprobs(
    call: Context,
    logits: Operand,
    shard: Shard,
    tokens: Operand,
    mask: Operand,
    logprobs: Operand,
    entropy: Operand,
    logsumexp: Operand,
    temperature: float,
    ignore_index: int | None,
    name: str,
    label: str,
) -> None: ...
def sharded_logprobs_grad(
    call: Context,
    logits: Operand,
    shard: Shard,
    tokens: Operand,
    mask: Operand,
    grad_logprobs: Operand,
    grad_entropy: Operand,
    logsumexp: Operand,
    entropy: Operand,
    grad: Operand,
    temperature: float,
    ignore_index: int | None,
) -> None: ...
def sharded_embed(
    call: Context,
    table: Operand,
    shard: Shard,
    indices: Operand,
    mask: Operand,
    out: Operand,
    name: str,
    label: str,
) -> None: ...
def sharded_embed_grad(
    call: Context,
    grad_table: Operand,
    shard: Shard,
    indices: Operand,
    mask: Operand,
    grad_out: Operand,
    padding_index: int | None,
    name: str,
) -> None: ...
