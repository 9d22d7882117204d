"""Support for frozen dataclasses that hold arrays. Their caches rely on immutability."""

from copy import copy
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


class Frozen:
    """Base class of frozen dataclasses whose arrays stay read-only after pickling or copying."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        set_fields(self, **state)


def make_read_only(value: Any) -> Any:
    """Return a read-only view of an array, and any other value unchanged."""
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def set_fields(instance: T, /, **values: Any) -> T:
    """Initialize fields of a frozen instance. `X` is the caller's object, and is stored as is."""
    for name, value in values.items():
        vars(instance)[name] = value if name == "X" else make_read_only(value)
    return instance


def replace_fields(instance: T, /, **values: Any) -> T:
    """Like `dataclasses.replace`, for values that need no validation."""
    return set_fields(copy(instance), **values)
