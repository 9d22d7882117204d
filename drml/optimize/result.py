"""What a run returns, whether it ends or is interrupted."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from types import MappingProxyType
from typing import Any, NamedTuple

from .._utils import Array, Function
from .._utils.frozen import make_read_only, set_fields
from ..metric import Metric


class Status(Enum):
    """Why a run stopped.

    Attributes
    ----------
    CONVERGED
        The cost stopped decreasing, or a learner completed its planned rounds.
    MAX_ITERATIONS, MAX_TIME
        That limit, of the call or of the optimizer, was reached.
    CALLBACK
        The callback returned true.
    INTERRUPTED
        By Ctrl-C.
    NO_PROGRESS
        The solver ended without lowering the cost of the initial point.
    STOPPED
        The solver ended before an optimum for another reason, or a learner did not meet ``tol``.
    """

    CONVERGED = auto()
    MAX_ITERATIONS = auto()
    MAX_TIME = auto()
    CALLBACK = auto()
    INTERRUPTED = auto()
    NO_PROGRESS = auto()
    STOPPED = auto()


class History(NamedTuple):
    """The initial point and each accepted step. Empty for derivative-free solvers.

    Attributes
    ----------
    cost, gradient_norm, time : arrays of shape (iterations + 1,)
        Time is in seconds since the call began. A learner has one initial point for each round.
    """

    cost: Array
    gradient_norm: Array
    time: Array


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """A learned metric, and a report of the run.

    Attributes
    ----------
    metric : Metric
        None unless the manifold's points hold exactly one (W, M).
    point : (W of shape (n, p), M of shape (p, p))
        Or a point of the problem's manifold.
    cost : float
    status : Status
        Why the run stopped, as a code.
    reason : str
        The same in words.
    iterations : int
        Accepted steps. A derivative-free solver gives its own count or, if it was stopped early,
        the number of new best points.
    time : float
        Seconds.
    history : History
    settings : mapping
        The given and the selected settings: optimizer, number of components, loss and so on.
    """

    metric: Metric
    point: Any
    cost: float
    status: Status
    reason: str
    iterations: int
    time: float
    history: History
    settings: Mapping[str, Any]

    def __post_init__(self) -> None:
        history = History(*map(make_read_only, self.history))
        set_fields(self, history=history, settings=MappingProxyType(dict(self.settings)))

    def __reduce__(self) -> Any:
        return Result, tuple((vars(self) | {"settings": dict(self.settings)}).values())

    @property
    def converged(self) -> bool:
        """Whether the status is `Status.CONVERGED`."""
        return self.status is Status.CONVERGED

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in self.settings.items())
        return (
            f"Result(cost={self.cost:.6g}, converged={self.converged}, "
            f"iterations={self.iterations}, time={self.time:.2g} s)\n"
            f"  stopped: {self.reason}\n  settings: {settings}"
        )


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a fit: a `KeyboardInterrupt` that carries the best `Result` so far.

    Attributes
    ----------
    result : Result
    """

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return "the best metric so far is in this exception's .result (sys.last_value.result)"


def run_interruptibly(run: Function, make_result: Function) -> Result:
    """Return ``make_result(*run())``. If Ctrl-C interrupts either call, raise `Interrupted`."""
    try:
        return make_result(*run())
    except KeyboardInterrupt:
        raise Interrupted(make_result(Status.INTERRUPTED, "interrupted")) from None
