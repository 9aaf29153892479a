"""Markerless lung tumour tracking from kV frames. Research software, not a medical device."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streamd.model.patient import PatientModel

__all__ = ["load_model"]


def load_model(path: str | PathLike[str]) -> PatientModel:
    """Memory-map a trained model and verify its checksum."""
    # Imported late so that the command line and the client start without numba.
    from streamd.model.file import read_model

    return read_model(path)
