"""Copies a text file as uncompressed, NFC-normalized UTF-8 with LF line endings."""

import bz2
import codecs
import errno
import gzip
import io
import lzma
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recns.errors import RecnsError

DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
}
CHUNK_SIZE = 1 << 20


class DecodedFile(NamedTuple):
    source: str
    path: Path
    characters: set[str]
    """The double quote and whitespace characters that occur in it."""

    def count_lines(self) -> int:
        data = np.memmap(self.path, mode="r")
        chunks = (data[start : start + CHUNK_SIZE] for start in range(0, len(data), CHUNK_SIZE))
        return int(sum(np.count_nonzero(chunk == 10) for chunk in chunks) + (data[-1] != 10))


def decode_file(path: Path, output_path: Path, encoding: str | None) -> DecodedFile:
    """One `encoding` serves all files of a command, so it applies only to those not in UTF-8."""
    try:
        codec = encoding and codecs.lookup(encoding).name
    except LookupError:
        raise RecnsError(f"There is no encoding {encoding!r}. Try cp1252 or utf-16.") from None
    with suppress(*[UnicodeError] if codec else []):
        return _copy_text(path, output_path, "utf-8-sig")
    return _copy_text(path, output_path, codec)


def _copy_text(path: Path, output_path: Path, encoding: str | None) -> DecodedFile:
    """Python verifies the length and checksum of a compressed file, which DuckDB does not."""
    open_file = DECOMPRESSORS.get(path.suffix.lower(), lambda path: path.open("rb"))
    characters: set[str] = set()
    try:
        with io.TextIOWrapper(open_file(path), encoding) as file, output_path.open("wb") as output:
            while text := file.read(CHUNK_SIZE) + file.readline(CHUNK_SIZE):
                if not output.tell() and "\0" in text.partition("\n")[0]:
                    raise UnicodeError
                characters.update(character for character in '" \t\u00a0' if character in text)
                output.write(unicodedata.normalize("NFC", text).encode())
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT):
            raise RecnsError(
                f"Cannot copy {path} to {output_path.parents[1]}: {error.strerror}. "
                "Free disk space, or set TMPDIR to another directory."
            ) from None
        raise
    return DecodedFile(str(path), output_path, characters)
