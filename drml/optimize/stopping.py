"""The stopping criteria of one call, and its progress reporting."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from .._utils import Function
from .._utils.validation import check_callables, check_integer, check_positive, require_extra


@dataclass(frozen=True)
class StoppingCriteria:
    """As described in `solve`. The clock starts at construction."""

    tol: float | None
    max_iterations: int | None
    max_time: float | None
    callback: Function | None
    start_time: float = field(default_factory=time.perf_counter)

    def __post_init__(self) -> None:
        check_positive("tol", self.tol or 0, allow_zero=True)
        check_positive("max_time", self.max_time or 0, allow_zero=True)
        check_integer("max_iterations", self.max_iterations or 0, 0)
        check_callables(callback=self.callback)

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self.start_time


@contextmanager
def report_progress(is_enabled: bool) -> Iterator[Function]:
    """Yield a function that takes the cost of each step, and advances a progress bar."""
    if not is_enabled:
        yield lambda cost: None
        return
    with require_extra("progress"):
        from tqdm import tqdm  # the text bar needs no widgets in a notebook

    def update_bar(cost: float) -> Any:
        bar.set_postfix(cost=f"{cost:.6g}", refresh=False)
        bar.update()

    with tqdm(desc="drml") as bar:
        yield update_bar
