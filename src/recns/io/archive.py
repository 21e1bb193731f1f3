"""Arrays and a JSON document in one safetensors file, with a format version and checksums."""

import hashlib
import json
import math
import os
import zlib
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import save_file

from recns.errors import RecnsError
from recns.io.atomic import replace_atomically
from recns.io.paths import PathLike

FORMAT = 3
DTYPES = {"BOOL": "?", "U8": "u1", "I8": "i1", "I16": "<i2", "I32": "<i4", "I64": "<i8"}
DTYPES |= {"F16": "<f2", "F32": "<f4", "F64": "<f8"}
T = TypeVar("T")
Arrays = dict[str, NDArray[Any]]


class Archive(NamedTuple):
    document: dict[str, Any]
    arrays: Arrays
    format: int


def write_archive(
    path: PathLike,
    kind: str,
    document: dict[str, Any],
    arrays: Arrays,
    before_replace: Callable[[], None] = lambda: None,
) -> None:
    """Write atomically. `before_replace` is called once the new file is complete."""
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    arrays["document"] = np.frombuffer(json.dumps(document, allow_nan=False).encode(), np.uint8)
    checksums = {name: _compute_checksum({name: array}) for name, array in sorted(arrays.items())}
    metadata = json.dumps({"kind": kind, "format": FORMAT, "crc32": checksums})
    with replace_atomically(path, private=True) as temporary_path:
        try:
            save_file(arrays, temporary_path, metadata={"recns": metadata})
        except SafetensorError as error:
            raise OSError(str(error)) from None
        before_replace()


def read_archive(path: PathLike, kind: str, skip_prefixes: tuple[str, ...] = ()) -> Archive:
    """Read the document and all arrays whose names start with none of `skip_prefixes`.

    The file is not memory-mapped, because overwriting a mapped file crashes the reader.
    """
    path = os.path.expanduser(path)  # noqa: PTH111
    if not os.path.isfile(path):
        raise RecnsError(f"There is no {kind} file {path}. Check the path.")
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            file_size = os.fstat(file.fileno()).st_size
            header = json.loads(_read_header(file))
            metadata, data_offset = json.loads(header.pop("__metadata__")["recns"]), file.tell()
            if metadata["format"] > FORMAT:
                raise RecnsError(
                    f"{path} has format {metadata['format']}, and this recns reads up to {FORMAT}. "
                    "Upgrade recns."
                )
            if (
                data_offset + max(entry["data_offsets"][1] for entry in header.values())
                != file_size
            ):
                raise create_corruption_error(path, kind)
            arrays = {
                name: _read_array(file, data_offset, entry)
                for name, entry in header.items()
                if metadata["format"] == 1 or not name.startswith(skip_prefixes)
            }
        if metadata["kind"] != kind or not _verify_checksums(
            metadata["crc32"], arrays, set(header)
        ):
            raise create_corruption_error(path, kind)
        return Archive(json.loads(arrays.pop("document").tobytes()), arrays, metadata["format"])
    except RecnsError:
        raise
    except OSError as error:
        raise RecnsError(f"Cannot open {path}: {error}.") from None
    except (LookupError, TypeError, ValueError, AttributeError):
        raise create_corruption_error(path, kind) from None


def read_content_hash(path: PathLike) -> str:
    """Return a hash of the header, which holds the checksum of every array."""
    with open(os.path.expanduser(path), "rb") as file:  # noqa: PTH111, PTH123
        return hashlib.sha256(_read_header(file)).hexdigest()[:12]


def create_corruption_error(path: PathLike, kind: str) -> RecnsError:
    return RecnsError(f"{path} is cut off, damaged or not a recns {kind}. Restore it or retrain.")


def strip_prefix(arrays: dict[str, T], prefix: str) -> dict[str, T]:
    """Return the entries whose key starts with `prefix`, with the prefix removed."""
    return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}


def add_prefix(arrays: dict[str, T], prefix: str) -> dict[str, T]:
    return {prefix + name: array for name, array in arrays.items()}


def _read_header(file: BinaryIO) -> bytes:
    return file.read(min(int.from_bytes(file.read(8), "little"), os.fstat(file.fileno()).st_size))


def _read_array(file: BinaryIO, data_offset: int, entry: dict[str, Any]) -> NDArray[Any]:
    (start, stop), dtype = entry["data_offsets"], np.dtype(DTYPES[entry["dtype"]])
    if start < 0 or stop - start != math.prod(entry["shape"]) * dtype.itemsize:
        raise ValueError(entry)
    file.seek(data_offset + start)
    return np.fromfile(file, dtype, math.prod(entry["shape"])).reshape(entry["shape"])


def _verify_checksums(expected: int | dict[str, int], arrays: Arrays, names: set[str]) -> bool:
    """Format 1 has one checksum for all arrays, and later formats have one per array."""
    if isinstance(expected, int):
        return expected == _compute_checksum(arrays)
    matches = (expected[name] == _compute_checksum({name: arrays[name]}) for name in arrays)
    return names == set(expected) and all(matches)


def _compute_checksum(arrays: Arrays) -> int:
    checksum = 0
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).view(np.uint8).data, checksum)
    return checksum
