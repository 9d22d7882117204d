"""Run a pymanopt optimizer on any problem, and report the outcome."""

from .monitor import Monitor
from .result import History, Interrupted, Result, Status, run_interruptibly
from .solve import make_default_optimizer, solve
from .stopping import StoppingCriteria, report_progress

__all__ = [
    "History",
    "Interrupted",
    "Monitor",
    "Result",
    "Status",
    "StoppingCriteria",
    "make_default_optimizer",
    "report_progress",
    "run_interruptibly",
    "solve",
]
