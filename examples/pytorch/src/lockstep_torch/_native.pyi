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
def position_ids(call: Context, mask: Operand, positions: Operand, fill: int | None) -> None: ...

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

class BatchCounts:
    """Live tokens, rows with one, and non-finite inputs."""

    @property
    def tokens(self) -> int: ...
    @property
    def rows(self) -> int: ...
    @property
    def non_finite(self) -> int: ...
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

def count_tokens(
    call: Context, group: Group, masks: Sequence[Operand], label: str
) -> TokenCount: ...
def reduce_stats(
    call: Context,
    group: Group,
    stats: PolicyStats | ValueStats | LossStats | RewardStats,
    label: str,
) -> PolicySummary | ValueSummary | LossSummary | RewardSummary: ...
def synchronize(call: Context) -> None: ...

class Controller:
    def __init__(self, call: Context, beta: float, target: float, horizon: float) -> None: ...
    @property
    def beta(self) -> float: ...
    def update(self, call: Context, kl: float, sequences: int) -> float: ...

class Aggregation(enum.Enum):
    token_mean = 0

    seq_mean_token_mean = 1

    seq_mean_token_sum = 2

class RatioLevel(enum.Enum):
    token = 0

    sequence = 1

class KLEstimator(enum.Enum):
    k1 = 0

    abs = 1

    k2 = 2

    k3 = 3

class ScorePlacement(enum.Enum):
    last_token = 0

    after_last_token = 1

class HoleRule(enum.Enum):
    skip = 0

    zero = 1

def policy_loss(
    call: Context,
    logprobs: Operand,
    old_logprobs: Operand,
    advantages: Operand,
    mask: Operand,
    weights: Operand,
    loss: Operand,
    grad: Operand,
    normalizer: TokenCount | float,
    stats: PolicyStats | None,
    clip_low: float,
    clip_high: float,
    dual_clip: float | None,
    log_ratio_clamp: float | None,
    ratio: RatioLevel,
    aggregation: Aggregation,
) -> None: ...
def value_loss(
    call: Context,
    values: Operand,
    old_values: Operand,
    returns: Operand,
    mask: Operand,
    loss: Operand,
    grad: Operand,
    normalizer: TokenCount | float,
    stats: ValueStats | None,
    clip: float | None,
    aggregation: Aggregation,
) -> None: ...
def aggregate_loss(
    call: Context,
    losses: Operand,
    mask: Operand,
    loss: Operand,
    grad: Operand,
    normalizer: TokenCount | float,
    stats: LossStats | None,
    aggregation: Aggregation,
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
) -> None: ...
def gae(
    call: Context,
    rewards: Operand,
    values: Operand,
    mask: Operand,
    bootstrap: Operand,
    advantages: Operand,
    returns: Operand,
    gamma: float,
    lam: float,
    holes: HoleRule,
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
) -> None: ...
