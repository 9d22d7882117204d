"""The file format of a metric: a versioned .npz without pickle. See docs/file-format.md."""

import errno
import math
import os
import shutil
import uuid
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from .._utils import Array

FORMAT_NAME = "drml.Metric"
FORMAT_VERSION = 2
# For each entry: the version that added it, its dtype kind, and its axes in terms of W's shape.
ENTRIES = {
    "W": (1, "f", "np"),
    "M": (1, "f", "pp"),
    "feature_names": (1, "U", "n"),
    "components": (2, "f", "pn"),
    "centre": (2, "f", "n"),
    "variances": (2, "f", "p"),
    "spreads": (2, "f", "n"),
}
PathLike = str | os.PathLike[str]


def write_metric(path: PathLike, metric: Any) -> None:
    """Replace `path` atomically, so that a failure leaves the previous file intact."""
    arrays = {}
    for name, (_, kind, _) in ENTRIES.items():
        value = getattr(metric, name)
        arrays[name] = np.asarray(() if value is None else value, str if kind == "U" else float)
    target = Path(path).resolve()
    temporary = target.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        with temporary.open("wb") as file:
            if target.exists():
                # A rename ignores the type and the permissions of the file that it replaces.
                if not (
                    target.is_file()
                    and target.stat().st_mode & 0o222
                    and os.access(target, os.W_OK)
                ):
                    raise OSError(errno.EACCES, "Not a writable regular file")
                shutil.copymode(target, temporary)
            np.savez(file, format=FORMAT_NAME, version=FORMAT_VERSION, **arrays)  # type: ignore[arg-type]
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None
    finally:
        temporary.unlink(missing_ok=True)


def read_entries(path: PathLike) -> dict[str, Array]:
    """Return the non-empty entries of the file's version."""
    with open(path, "rb") as file:
        try:
            reader = _Reader(ZipFile(file), os.fstat(file.fileno()).st_size)
            if (format_name := reader.read_array("format", "U", ())) != FORMAT_NAME:
                raise ValueError(f"its format is {format_name}")
            version = int(reader.read_array("version", "iu", ()))
            if version <= FORMAT_VERSION:
                return reader.read_entries(version)
        except Exception as error:  # zipfile and NumPy raise a dozen types for invalid bytes
            raise ValueError(f"{path} is damaged, or is not a drml metric: {error}") from error
    raise ValueError(
        f"{path} is from a newer drml: it has format version {version}, and this release reads up "
        f"to {FORMAT_VERSION}. Upgrade drml."
    )


class _Reader:
    """Validates the header of each array before it allocates the array."""

    def __init__(self, archive: ZipFile, file_size: int) -> None:
        self._archive = archive
        self._file_size = file_size

    def read_entries(self, version: int) -> dict[str, Array]:
        lengths = dict(zip("np", self._read_header("W")[0], strict=True))
        if min(lengths.values()) < 1 or version < 1:
            raise ValueError(f"W is empty, or the version {version} is invalid")
        entries = {}
        for name, (first_version, kind, axes) in ENTRIES.items():
            if first_version <= version:
                shape = tuple(lengths[axis] for axis in axes)
                # Only the vectors are optional.
                entries[name] = self.read_array(name, kind, shape, shape if axes[1:] else (0,))
        return {name: array for name, array in entries.items() if array.size}

    def read_array(self, name: str, kinds: str, *shapes: tuple[int, ...]) -> Array:
        shape, _, dtype = self._read_header(name)
        if dtype.kind not in kinds or shape not in shapes:
            raise ValueError(f"{name} has dtype {dtype} and shape {shape}, expected {shapes[0]}")
        if math.prod(shape) * dtype.itemsize > self._file_size:  # `write_metric` never compresses
            raise ValueError(f"{name} declares more data than the file holds")
        with self._archive.open(f"{name}.npy") as member:
            array = np.lib.format.read_array(member, allow_pickle=False)
            if member.read(1):  # reading to the end also verifies the checksum
                raise ValueError(f"{name} is longer than it declares")
        return array

    def _read_header(self, name: str) -> Any:
        with self._archive.open(f"{name}.npy") as member:
            np.lib.format.read_magic(member)
            return np.lib.format.read_array_header_1_0(member)
