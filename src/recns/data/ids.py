"""The mapping between raw ids and integer indices."""

import logging
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recns.data import column_names
from recns.errors import RecnsError, format_values
from recns.kernels import Ints

logger = logging.getLogger(__name__)

UNKNOWN = -1
MISSING_VALUES = frozenset(
    ["", "(not set)", *r"na n/a #n/a <na> nan nat null (null) none nil undefined \n - ?".split()]
)
"""Common representations of a missing value, in lower case."""
INTEGER_PATTERN = re.compile(r"(-?[0-9]+)(?:[.,]00?)?")
"""An integer, optionally with the zero fraction that pandas and spreadsheets write."""
SCIENTIFIC_PATTERN = re.compile(r"-?[0-9](?:[.,][0-9]+)?[eE]\+[0-9]+")
NEEDS_NORMALIZATION = re.compile(r"(?m)[.,]00?$|[eE]\+[0-9]")
"""Searches newline-joined ids for a zero fraction or an exponent."""


def format_id(raw_id: object) -> str:
    """Return the text by which an id is matched: 7, 7.0 and "7" are one id, and "007" another."""
    if isinstance(raw_id, float | np.floating) and raw_id.is_integer():
        return str(int(raw_id))
    return str(raw_id)


def normalize_ids(texts: Sequence[str], source_name: str) -> Sequence[str]:
    """Convert `7.0` to `7` in a column of integers, and reject ids such as `5.01234E+12`."""
    if not NEEDS_NORMALIZATION.search("\n".join(texts)):
        return texts
    if rounded := list(filter(SCIENTIFIC_PATTERN.fullmatch, texts)):
        raise RecnsError(
            f"Some ids of {source_name} are rounded numbers, such as {format_values(rounded[:1])}. "
            "A spreadsheet rounds long numbers: export the ids again as text."
        )
    stripped = list(map(_strip_fraction, texts))
    return texts if any(re.fullmatch(r"-?\d+[.,]\d+", text) for text in stripped) else stripped


def _strip_fraction(text: str) -> str:
    return match[1] if (match := INTEGER_PATTERN.fullmatch(text)) else text


def _canonicalize(text: str) -> str:
    """Normalize an id as the file reader does."""
    is_float = text.endswith((".0", ".00"))
    return _strip_fraction(text) if is_float else unicodedata.normalize("NFC", text)


def to_id_list(
    ids: Any, id_columns: Collection[str] = column_names.ITEM | column_names.USER
) -> list[Any]:
    """Convert a scalar, an iterable, or a data frame's only column or id column to a list."""
    if type(ids) is list and not (ids and isinstance(ids[0], list | tuple | np.ndarray)):
        return ids
    if isinstance(ids, str | bytes | int | float):
        return [ids]
    header = getattr(ids, "column_names", None) or getattr(ids, "columns", None)
    if header is not None:
        header, names = list(header), list(map(str, header))
        index = 0 if len(header) == 1 else column_names.find_id_column(names, id_columns)
        id_names = set(map(column_names.normalize_name, names)) & set(id_columns)
        if index is None or (id_names & column_names.USER and id_names & column_names.ITEM):
            raise RecnsError(f"Of the columns {format_values(header)}, pass only the id column.")
        ids = ids[header[index]]
    for method in ("to_pylist", "tolist", "to_list"):
        if hasattr(ids, method):
            ids = getattr(ids, method)()
            break
    if isinstance(ids, str) or not isinstance(ids, Iterable):
        return [ids]
    values = list(ids)
    if values and all(isinstance(row, list | tuple | np.ndarray) for row in values):
        if any(len(row) != 1 for row in values):
            raise RecnsError(f"Ids must be one column, not rows like {format_values(values[:1])}.")
        return [row[0] for row in values]
    return values


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Distinct ids in a fixed order, stored as text. With `is_integer`, 7 is an int again."""

    strings: NDArray[np.object_]
    is_integer: bool = False

    @classmethod
    def from_strings(cls, texts: Iterable[str], integers: bool = False) -> "Vocabulary":
        return cls(np.fromiter(texts, dtype=object), integers)

    def __len__(self) -> int:
        return len(self.strings)

    def __getitem__(self, indices: Any) -> "Vocabulary":
        return Vocabulary(self.strings[indices], self.is_integer)

    @cached_property
    def _index_by_id(self) -> dict[str, int]:
        return dict(zip(self.strings, range(len(self)), strict=True))

    @cached_property
    def raw(self) -> NDArray[Any]:
        """The ids in their original types. Integers mixed with text give an object array."""
        if not self.is_integer:
            return self.strings
        with suppress(ValueError, OverflowError):
            numbers = self.strings.astype(np.int64)
            if list(map(str, numbers.tolist())) == self.strings.tolist():
                return numbers
        is_integer = re.compile("0|-?[1-9][0-9]{0,38}").fullmatch
        return np.array([int(text) if is_integer(text) else text for text in self.strings], object)

    @cached_property
    def _zero_padded_ids(self) -> dict[str, list[str]]:
        """The numeric ids with leading zeros, keyed by their unpadded form."""
        padded: dict[str, list[str]] = {}
        for text in () if self.is_integer else self.strings:
            if text[:1] == "0" and text.isdecimal():
                padded.setdefault(text.lstrip("0") or "0", []).append(text)
        return padded

    def get_indices(self, ids: Iterable[object]) -> Ints:
        """Return each id's index, or UNKNOWN. `307.0` matches 307, unless it is an id itself."""
        lookup = self._index_by_id.get
        texts = (raw_id if type(raw_id) is str else format_id(raw_id) for raw_id in ids)
        indices = [
            index if (index := lookup(text)) is not None else lookup(_canonicalize(text), UNKNOWN)
            for text in texts
        ]
        return np.array(indices, dtype=np.int32)

    def get_known_indices(
        self, ids: Any, source_name: str, id_columns: Collection[str] = column_names.ITEM
    ) -> Ints:
        """Return the indices of the known `ids`, in order, and warn about the unknown ones.

        `a,b` is read as two ids, unless it is an id itself.
        """
        ids = to_id_list(ids, id_columns)
        indices = self.get_indices(ids)
        if not (indices == UNKNOWN).any():
            return indices
        texts: list[str] = []
        for text, index in zip(map(format_id, ids), indices, strict=True):
            parts = [part.strip() for part in text.split(",")] if index == UNKNOWN else []
            texts += filter(None, parts) if any(map(self._find_matches, parts)) else [text]
        restored = self.restore_leading_zeros(self.from_strings(texts), source_name, distinct=False)
        indices = self.get_indices(restored.strings)
        if len(unknown := restored.strings[indices == UNKNOWN]):
            message = "%d of %d ids of %s match nothing: %s."
            logger.warning(message, len(unknown), len(texts), source_name, format_values(unknown))
        return indices[indices != UNKNOWN]

    def _find_matches(self, text: str) -> list[str]:
        """Return the ids that `text` may denote."""
        text = text if text in self._index_by_id else _canonicalize(text)
        return [text] if text in self._index_by_id else self._zero_padded_ids.get(text, [])

    def restore_leading_zeros(
        self, other: "Vocabulary", source_name: str, distinct: bool = True
    ) -> "Vocabulary":
        """Return `other` with these ids' padding: 2844 becomes 0002844 if 2844 is unknown."""
        if not self._zero_padded_ids:
            return other
        changes = {}
        for row in np.flatnonzero(self.get_indices(other.strings) == UNKNOWN):
            matches = self._find_matches(text := other.strings[row])
            if len(matches) > 1:
                raise RecnsError(
                    f"The id {format_values([text])} of {source_name} could be "
                    f"{format_values(matches)}. Write its leading zeros."
                )
            if matches and not (distinct and matches[0] in other._index_by_id):
                changes[row] = matches[0]
        if not changes:
            return other
        message = "%d ids of %s lack their leading zeros, and were read as %s."
        logger.warning(message, len(changes), source_name, format_values(changes.values(), 3))
        texts = other.strings.copy()
        texts[list(changes)] = list(changes.values())
        return Vocabulary(texts)

    def cast_ids(self, ids: Iterable[object]) -> "Vocabulary":
        """Return `ids` in this vocabulary's type where they fit it: "7" does, and "007" not."""
        return Vocabulary.from_strings(map(format_id, ids), self.is_integer)

    def union(self, other: "Vocabulary") -> "Vocabulary":
        """Return these ids at their indices, followed by the new ids of `other`."""
        new = other.strings[self.get_indices(other.strings) == UNKNOWN]
        return Vocabulary(np.append(self.strings, new), self.is_integer) if len(new) else self
