"""Write a file whole or not at all."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from streamd.arrays import Array
from streamd.errors import InputError

_DERIVED = (".html", ".csv", ".ref")


@contextmanager
def atomic_path(destination: Path) -> Iterator[Path]:
    """Yield a scratch path with the same name, and move it over `destination` once the block succeeds.

    An unwritable destination fails on entry, so slow work belongs inside the block.
    """
    if destination.is_dir():
        raise InputError(f"{destination} is a folder; give the name of a file to write.")
    try:
        scratch = tempfile.TemporaryDirectory(prefix=".streamd-", dir=destination.parent)
    except OSError as error:
        raise InputError(f"Cannot write in {destination.parent} ({error.strerror}); choose another folder.") from error
    with scratch as folder:
        draft = Path(folder) / destination.name
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(destination)


def save_array(values: Array, destination: Path) -> None:
    with atomic_path(destination) as draft, draft.open("wb") as file:
        np.save(file, values)


def require_other(destination: Path | None, sources: Iterable[Path]) -> None:
    """Refuse to write over an input, or over a file in an input folder."""
    if destination and destination.exists():
        for source in sources:
            if source.exists() and (
                source.samefile(destination)
                or (source.samefile(destination.parent) and destination.suffix not in _DERIVED)
            ):
                raise InputError(f"{destination} is one of the inputs; write to another file.")
