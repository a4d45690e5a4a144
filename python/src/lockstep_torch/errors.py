"""The exceptions. Each has its facts as attributes, and a message that can stand alone."""


class LockstepError(RuntimeError):
    """The base of every exception that lockstep raises."""

    operation: str  # The call that failed, such as "whiten".
    file: str  # The caller's file, without its directory.
    line: int


class ArgumentError(LockstepError, ValueError):
    """An argument has a value, dtype or device that the call cannot take."""

    argument: str
    value: str


class ShapeError(LockstepError, ValueError):
    """A tensor's shape is impossible, or disagrees with another's."""

    argument: str
    actual: str
    expected: str


class IndexOutOfRange(LockstepError, IndexError):
    """An index lies outside [0, bound). `row` and `column` are -1 if it has no single position."""

    table: str
    row: int
    column: int
    value: int
    bound: int


class CollectiveMismatch(LockstepError):
    """The ranks entered different collectives. Every rank raises it, and no tensor has changed."""

    sequence: int  # The collective's number on this communicator, from 1.
    calls: list[str]  # What each rank called, and where.


class PeerFailure(LockstepError):
    """A rank raised, aborted, left or died."""

    rank: int
    reason: str


class PeerTimeout(LockstepError):
    """Some ranks had not arrived at the deadline."""

    missing: list[int]
    seconds: float


class LaunchError(LockstepError):
    """The environment is contradictory, or the ranks could not meet."""

    setting: str  # The environment variable at fault, if one is.


class CudaError(LockstepError):
    """The CUDA runtime refused a call."""

    status: int  # Its cudaError_t.


class WaitWarning(RuntimeWarning):
    """A rank has long been waiting. The message says for whom, and what they last did."""
