"""The model file: a fixed preamble, a JSON description, then the arrays, aligned for memory mapping."""

import dataclasses
import hashlib
import mmap
import struct
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from streamd.arrays import Array
from streamd.errors import InputError
from streamd.model.patient import PatientModel

FORMAT_VERSION = 1
_MAGIC = b"STREAMDM"
_PREAMBLE = struct.Struct("<8sI32sQ")  # Magic, version, SHA-256 of all that follows it, length of the description.
_CHECKED_FROM = _PREAMBLE.size - 8
_ALIGNMENT = 64
_ID_BYTES = 8


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def write_model(model: PatientModel, path: Path) -> str:
    """Returns the model's id. Callers make the write atomic with `atomic_path`."""
    arrays: list[Array] = []

    def set_aside(array: Array) -> dict[str, Any]:
        offset = sum(_aligned(each.nbytes) for each in arrays)
        arrays.append(np.ascontiguousarray(array, array.dtype.newbyteorder("<")))
        return {"offset": offset, "dtype": arrays[-1].dtype.str, "shape": array.shape}

    description = msgspec.json.encode(dataclasses.replace(model, model_id=""), enc_hook=set_aside)
    description = description.ljust(_aligned(_PREAMBLE.size + len(description)) - _PREAMBLE.size)
    chunks: list[bytes | memoryview] = [description]
    for array in arrays:
        chunks += [array.reshape(-1).data, bytes(_aligned(array.nbytes) - array.nbytes)]
    checksum = hashlib.sha256(struct.pack("<Q", len(description)))
    for chunk in chunks:
        checksum.update(chunk)
    with path.open("wb") as file:
        file.write(_PREAMBLE.pack(_MAGIC, FORMAT_VERSION, checksum.digest(), len(description)))
        file.writelines(chunks)
    return checksum.digest()[:_ID_BYTES].hex()


def read_model(path: str | PathLike[str]) -> PatientModel:
    try:
        with Path(path).open("rb") as file:
            preamble = file.read(_PREAMBLE.size)
            if len(preamble) < _PREAMBLE.size or not preamble.startswith(_MAGIC):
                raise InputError(f"{path} is damaged or is not a model; give a file written by `streamd train`.")
            content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise InputError(f"Cannot open the model {path} ({error.strerror}); check the path.") from error
    _, version, checksum, length = _PREAMBLE.unpack(preamble)
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path} has model format {version}, and this release reads format {FORMAT_VERSION}; upgrade streamd, or "
            "train again if the file is damaged."
        )
    if hashlib.sha256(content[_CHECKED_FROM:]).digest() != checksum:
        raise InputError(f"The model {path} is damaged (its checksum differs); restore a copy or train again.")
    arrays = content[_PREAMBLE.size + length :]

    def mapped(_: type, entry: dict[str, Any]) -> Array:
        count = int(np.prod(entry["shape"]))
        return np.frombuffer(arrays, np.dtype(entry["dtype"]), count, entry["offset"]).reshape(entry["shape"])

    try:
        model = msgspec.json.decode(content[_PREAMBLE.size :][:length], type=PatientModel, dec_hook=mapped)
    except msgspec.DecodeError as error:
        raise InputError(f"The model {path} is damaged ({error}); train again.") from error
    return dataclasses.replace(model, model_id=checksum[:_ID_BYTES].hex())
