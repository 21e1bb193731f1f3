"""The four column types of an item table. Each column has one row per item."""

import json
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from recns.data.ids import Vocabulary, format_id
from recns.data.times import format_iso_time
from recns.kernels import Floats, Ints, Mask
from recns.kernels.ragged import RaggedArray

Arrays = Mapping[str, NDArray[Any]]
LABEL_SEPARATOR = "|"


@dataclass(frozen=True, eq=False)
class TextColumn:
    """Titles and descriptions. A missing value is ""."""

    stored_type: ClassVar[str] = "texts"
    values: NDArray[np.object_]

    @classmethod
    def from_strings(cls, texts: Iterable[str]) -> "TextColumn":
        return cls(np.fromiter(texts, dtype=object))

    @property
    def is_present(self) -> Mask:
        return self.values != ""

    @cached_property
    def labels(self) -> "LabelColumn":
        """Each whole text as a label."""
        return LabelColumn.from_lists([(text,) if text else () for text in self.values])

    def take(self, rows: Ints) -> "TextColumn":
        """Select rows. In every column type, index -1 gives a missing value."""
        return TextColumn(np.append(self.values, np.array([""], object))[rows])

    def extend(self, other: "TextColumn") -> "TextColumn":
        return TextColumn(np.concatenate([self.values, other.values]))

    def get_value(self, row: int) -> str | None:
        return self.values[row] or None

    def to_arrays(self) -> Arrays:
        return {"values": encode_strings(self.values)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "TextColumn":
        return cls(decode_strings(arrays["values"]))


@dataclass(frozen=True, eq=False)
class LabelColumn:
    """Categories and tags. `codes` holds each item's indices into `names`."""

    stored_type: ClassVar[str] = "labels"
    codes: RaggedArray
    names: Vocabulary

    @classmethod
    def from_lists(cls, rows: Sequence[Sequence[str]]) -> "LabelColumn":
        labels = [name for row in rows for name in row]
        names = Vocabulary.from_strings(sorted(set(labels)))
        offsets = np.cumsum([0, *map(len, rows)], dtype=np.int32)
        return cls(RaggedArray(offsets, names.get_indices(labels)), names)

    @property
    def is_present(self) -> Mask:
        return self.codes.lengths > 0

    @cached_property
    def items_by_label(self) -> RaggedArray:
        counts = np.bincount(self.codes.values, minlength=len(self.names))
        order = np.argsort(self.codes.values, kind="stable")
        return RaggedArray.from_lengths(counts, self.codes.row_indices[order])

    @cached_property
    def spellings(self) -> dict[str, str]:
        """The most frequent spelling of each label in use, keyed by `normalize_label`."""
        counts = np.bincount(self.codes.values, minlength=len(self.names))
        order = np.argsort(counts, kind="stable")
        labels = self.names.strings[order[counts[order] > 0]]
        return {normalize_label(label): label for label in labels}

    def apply_spellings(self, spellings: Mapping[str, str]) -> "LabelColumn":
        """Replace each label by its entry in `spellings`, merging labels that become equal."""
        labels = [spellings.get(normalize_label(name), name) for name in self.names.strings]
        names = Vocabulary.from_strings(sorted(set(labels)))
        codes = names.get_indices(labels)[self.codes.values]
        return LabelColumn(RaggedArray(self.codes.offsets, codes), names)

    def take(self, rows: Ints) -> "LabelColumn":
        return LabelColumn(self.codes.take(rows)[0], self.names)

    def extend(self, other: "LabelColumn") -> "LabelColumn":
        names, (offsets, codes) = self.names.union(other.names), self.codes
        offsets = np.concatenate([offsets, other.codes.offsets[1:] + offsets[-1]])
        codes = np.concatenate([codes, names.get_indices(other.names.strings)[other.codes.values]])
        return LabelColumn(RaggedArray(offsets, codes), names)

    def get_value(self, row: int) -> list[str]:
        offsets, codes = self.codes
        return self.names.strings[codes[offsets[row] : offsets[row + 1]]].tolist()

    def to_arrays(self) -> Arrays:
        offsets, codes = self.codes
        return {"starts": offsets, "targets": codes, "names": encode_strings(self.names.strings)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "LabelColumn":
        names = Vocabulary(decode_strings(arrays["names"]))
        codes = RaggedArray(arrays["starts"], arrays["targets"])
        if not codes.is_valid(len(names)) or (len(codes.values) and not len(names)):
            raise ValueError("a label index is out of range")
        return cls(codes, names)


@dataclass(frozen=True, eq=False)
class NumberColumn:
    """float64 values, in Unix seconds if `is_datetime`. A missing value is NaN."""

    stored_type: ClassVar[str] = "numbers"
    values: Floats
    is_datetime: bool = False

    @property
    def is_present(self) -> Mask:
        return ~np.isnan(self.values)

    def take(self, rows: Ints) -> "NumberColumn":
        return NumberColumn(np.append(self.values, np.nan)[rows], self.is_datetime)

    def extend(self, other: "NumberColumn") -> "NumberColumn":
        return NumberColumn(np.concatenate([self.values, other.values]), self.is_datetime)

    def get_value(self, row: int) -> float | str | None:
        number = float(self.values[row])
        return None if number != number else format_iso_time(number) if self.is_datetime else number

    def to_arrays(self) -> Arrays:
        return {"dates" if self.is_datetime else "values": self.values}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "NumberColumn":
        name = "dates" if "dates" in arrays else "values"
        return cls(_check_dtype(arrays[name], np.float64), name == "dates")


@dataclass(frozen=True, eq=False)
class VectorColumn:
    """User-supplied float32 embeddings of shape (items, width). A missing row is all zeros."""

    stored_type: ClassVar[str] = "vectors"
    values: Floats

    @property
    def is_present(self) -> Mask:
        return np.asarray(self.values.any(axis=1))

    def take(self, rows: Ints) -> "VectorColumn":
        values = np.zeros((len(rows), self.values.shape[1]), np.float32)
        values[rows >= 0] = self.values[rows[rows >= 0]]
        return VectorColumn(values)

    def extend(self, other: "VectorColumn") -> "VectorColumn":
        return VectorColumn(np.concatenate([self.values, other.values]))

    def get_value(self, row: int) -> list[float] | None:
        return self.values[row].tolist() if self.values[row].any() else None

    def to_arrays(self) -> Arrays:
        return {"values": self.values}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "VectorColumn":
        return cls(_check_dtype(arrays["values"], np.float32, ndim=2))


ItemColumn = TextColumn | LabelColumn | NumberColumn | VectorColumn


def get_type_name(column: ItemColumn) -> str:
    """Return the type for messages. Columns with equal type names can be concatenated."""
    if isinstance(column, VectorColumn):
        return f"vectors of {column.values.shape[1]}"
    if isinstance(column, NumberColumn) and column.is_datetime:
        return "dates"
    return column.stored_type


def normalize_label(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().removesuffix(".")


def format_label(value: object) -> str:
    return str(value).lower() if isinstance(value, bool | np.bool_) else format_id(value).strip()


def encode_strings(texts: NDArray[np.object_]) -> NDArray[np.uint8]:
    text = json.dumps(texts.tolist(), ensure_ascii=False, separators=(",", ":"))
    return np.frombuffer(text.encode(errors="surrogatepass"), np.uint8)


def decode_strings(array: NDArray[Any]) -> NDArray[np.object_]:
    texts = json.loads(array.tobytes())
    if not isinstance(texts, list) or not set(map(type, texts)) <= {str}:
        raise ValueError("expected a JSON list of strings")
    return np.fromiter(texts, dtype=object, count=len(texts))


def _check_dtype(array: NDArray[Any], dtype: type, ndim: int = 1) -> NDArray[Any]:
    if array.dtype != dtype or array.ndim != ndim:
        raise ValueError(f"expected a {ndim}-dimensional {dtype.__name__} array")
    return array
