"""Accumulates columns batch by batch. `rows` maps each event to its row in the batch."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recns.data.column_names import normalize_name
from recns.data.ids import NEEDS_NORMALIZATION, UNKNOWN, Vocabulary, normalize_ids
from recns.data.item_parsing import MISSING_CELLS, AmbiguousNumberError, parse_numbers
from recns.data.times import convert_to_seconds
from recns.errors import RecnsError, format_values
from recns.io.label_mapping import normalize_value
from recns.io.table import RowBatch
from recns.io.timestamps import DATE_NAME, DATE_ORDERS
from recns.kernels import Floats, Ints, Mask
from recns.limits import MAX_ID_BYTES

PLACEHOLDERS = MISSING_CELLS | {"(other)", "(none)", "(unknown)", "[object object]"}
ANONYMOUS_IDS = PLACEHOLDERS | {"guest", "anonymous", "anon", "unknown"}
AMBIGUOUS_PLACEHOLDERS = {"na", "nat", "nil"}
"""These are also names, so they are placeholders only among integer ids."""
TIME_UNITS: dict[str, tuple[float, float]] = {
    **{unit: (1000**power, 0) for power, unit in enumerate(("s", "ms", "us", "ns"))},
    "days": (1 / 86400, 0),
    "spreadsheet": (1 / 86400, 25569),
    "ticks": (1e7, 621355968e9),
    "filetime": (1e7, 116444736e9),
}
"""Units per second, and the value at 1970-01-01."""


def find_placeholders(ids: pa.Array, words: Collection[str], literal: Collection[str]) -> list[str]:
    """Return those of the distinct `ids` that are among `words` in any case, and not `literal`."""
    is_word = pc.is_in(pc.ascii_lower(ids), pa.array(words, ids.type))
    found = set(ids.filter(is_word).to_pylist()).difference(literal)
    ambiguous = {text for text in found if text.lower() in AMBIGUOUS_PLACEHOLDERS}
    if ambiguous:
        is_integer = pc.match_substring_regex(ids, r"^-?\d+([.,]0+)?$")
        found -= set() if pc.all(pc.or_(is_word, is_integer)).as_py() else ambiguous
    return sorted(found - {""})


def encode_ids(ids: pa.Array) -> pa.DictionaryArray:
    """Hash ids as integers, which is faster, if none has a leading zero or sign. Null is ''."""
    ids = ids.fill_null("")
    with suppress(pa.ArrowInvalid):
        ids[:100].cast(pa.int64())  # a failing cast scans the whole array
        encoded = ids.cast(pa.int64()).dictionary_encode()
        texts = encoded.dictionary.cast(ids.type)
        is_hexadecimal = any(pc.any(pc.starts_with(ids, prefix)).as_py() for prefix in ("0x", "0X"))
        lengths = pc.binary_length(texts).take(encoded.indices)
        if lengths.equals(pc.binary_length(ids)) and not is_hexadecimal:
            return pa.DictionaryArray.from_arrays(encoded.indices, texts, safe=False)
    return ids.dictionary_encode()


class IdBuilder:
    """Each batch is dictionary-encoded separately, and the dictionaries are merged at the end."""

    def __init__(self) -> None:
        self.chunks: list[pa.DictionaryArray] = []
        self.is_integer = True

    def append(self, batch: RowBatch, column: int, ids: pa.DictionaryArray, rows: Ints) -> None:
        is_too_long = pc.greater(pc.binary_length(ids.dictionary), MAX_ID_BYTES)
        if pc.any(is_too_long).as_py():
            row = rows[pc.index(is_too_long.take(ids.indices), True).as_py()]
            raise RecnsError(
                f"{batch.format_location(row, column)}: the id has more than {MAX_ID_BYTES} bytes. "
                "Check that this is the right column."
            )
        self.is_integer &= batch.table.is_numeric(column)
        self.chunks.append(ids)

    def merge_dictionaries(self, source: str) -> pa.Array:
        """Return the normalized ids, possibly with duplicates, in the order that `build` needs."""
        self.merged = pa.chunked_array([c.dictionary for c in self.chunks]).dictionary_encode()
        ids = self.merged.chunks[-1].dictionary
        if pc.any(
            pc.match_substring_regex(ids, NEEDS_NORMALIZATION.pattern + r"|\.0000$|0000000$")
        ).as_py():
            ids = pc.replace_substring_regex(ids, r"^(-?\d+)\.0{4,}$", r"\1")  # SQL's NUMERIC
            ids = pa.array(normalize_ids(ids.to_pylist(), source), ids.type)
        return ids

    def build(self, ids: pa.Array, missing: Collection[str]) -> tuple[Vocabulary, Ints]:
        """Sort by length and text, so that the vocabulary does not depend on the row order."""
        codes = np.arange(len(ids))
        ids = pc.if_else(pc.is_in(ids, pa.array(["", *missing], ids.type)), None, ids)
        if not ids.equals(self.merged.chunks[-1].dictionary):
            encoded = ids.dictionary_encode()
            ids, codes = encoded.dictionary, encoded.indices.fill_null(UNKNOWN).to_numpy()
        keys = pa.table({"length": pc.binary_length(ids), "text": ids})
        order = pc.sort_indices(keys, [("length", "ascending"), ("text", "ascending")]).to_numpy()
        indices = np.append(np.argsort(order), UNKNOWN).astype(np.int32)[codes]
        parts = [
            indices[dictionary.indices.to_numpy()].take(chunk.indices.to_numpy())
            for dictionary, chunk in zip(self.merged.chunks, self.chunks, strict=True)
        ]
        self.chunks.clear()
        strings = ids.take(order).to_numpy(zero_copy_only=False)
        return Vocabulary(strings, self.is_integer), np.concatenate(parts)


class CategoryBuilder:
    """A column of few distinct values, which are interpreted once all of them are known."""

    def __init__(self) -> None:
        self.codes: dict[str, int] = {}
        self.locations: dict[str, str] = {}
        self.chunks: list[Ints] = []

    def append(self, batch: RowBatch, column: int, cells: pa.Array, rows: Ints) -> None:
        encoded = cells.fill_null("").dictionary_encode()
        indices = encoded.indices.to_numpy()[rows]
        values = [normalize_value(value) for value in encoded.dictionary.to_pylist()]
        first_rows = np.full(len(values), -1)
        first_rows[indices[::-1]] = rows[::-1]
        for value, row in zip(values, first_rows, strict=True):
            if row >= 0 and value not in self.codes:
                self.codes[value] = len(self.codes)
                self.locations[value] = batch.format_location(row, column)
        codes = [self.codes.get(value, 0) for value in values]
        self.chunks.append(np.array(codes, np.min_scalar_type(len(self.codes))).take(indices))

    def broadcast(self, results: list[Any], dtype: type = np.int8) -> Any:
        """Expand one result per distinct value to one per row."""
        return np.array(results, dtype).take(np.concatenate(self.chunks))

    def reject(self, values: list[str], cause: str) -> None:
        if values:
            raise RecnsError(f"{self.locations[values[0]]}: {format_values(values)} {cause}")


class NumberBuilder:
    def __init__(self, decimal: str | None) -> None:
        self.decimal, self.chunks = decimal, list[Floats]()
        self.non_numbers = CategoryBuilder()
        """The text of each row that is NaN."""

    def append(self, batch: RowBatch, column: int, cells: pa.Array, rows: Ints) -> None:
        is_typed = pa.types.is_floating(cells.type)
        encoded = cells if is_typed else cells.dictionary_encode(null_encoding="encode")
        try:
            numbers = cells.to_numpy(False) if is_typed else self._parse(encoded.dictionary)
        except AmbiguousNumberError as error:
            location = f"{batch.table.source}, column {batch.table.names[column]!r}"
            raise RecnsError(f"{location}: {error}. Pass --decimal point or comma.") from None
        numbers = numbers[rows if is_typed else encoded.indices.to_numpy()[rows]]
        if (is_invalid := ~np.isfinite(numbers)).any():
            numbers[is_invalid] = np.nan
            texts = pc.take(cells, rows[is_invalid]).cast(pa.large_string())
            invalid = RowBatch(batch.table, batch.cells, batch.row_numbers[rows[is_invalid]])
            self.non_numbers.append(invalid, column, texts, np.arange(len(texts)))
        self.chunks.append(numbers)

    def _parse(self, texts: pa.Array) -> Floats:
        """Arrow's cast is faster, but would read 1.200 as 1.2 where it may mean 1200."""
        if (
            self.decimal != "comma"
            and not pc.any(pc.match_substring_regex(texts, r"^-?\d{1,3}\.\d\d0$")).as_py()
        ):
            with suppress(pa.ArrowInvalid):
                return texts.cast(pa.float32()).to_numpy(zero_copy_only=False)
        return np.array(parse_numbers(texts.fill_null("").to_pylist(), self.decimal), np.float32)


class TimeBuilder:
    """Keeps the result of each date order until some row rules that order out."""

    def __init__(self, date_order: str | None, unit: str | None = None) -> None:
        self.date_order, self.unit, self.name, self.is_numeric = date_order, unit, "", True
        self.chunks: dict[str, list[Floats]] = {
            o: [] for o in DATE_ORDERS if date_order in (None, o)
        }
        self.first_ambiguous = ""

    def append(self, batch: RowBatch, column: int, rows: Ints) -> None:
        def format_first(mask: Mask) -> str:
            text = batch.cells["time"][row := int(rows[mask.argmax()])].as_py()
            cell = format_values([text]) if text else "the cell"
            return f"{batch.format_location(row, column)}: {cell}"

        self.name = normalize_name(batch.table.names[column])
        self.is_numeric &= pa.types.is_floating(batch.cells["time"].type)
        self.is_numeric &= not batch.table.types[column].id.startswith(("timestamp", "date"))
        seconds = batch.cells["seconds"].to_numpy(zero_copy_only=False)[rows]
        results = dict.fromkeys(self.chunks, seconds)
        if (is_open := ~np.isfinite(seconds)).any():
            results = {
                order: np.where(is_open, batch.cells[order].to_numpy(False)[rows], seconds)
                for order in self.chunks.keys() & batch.cells.schema.names
            }
            failures = {order: ~np.isfinite(results[order]) for order in sorted(results)}
            self.chunks = {o: self.chunks[o] for o in failures if not failures[o].any()}
            if not self.chunks:
                raise RecnsError(
                    f"{format_first(min(failures.values(), key=np.sum, default=is_open))} is not a "
                    "time in the column's format. Write it as 2026-03-14 09:30:00+01:00, "
                    "or pass --time-col none."
                )
            self.first_ambiguous = self.first_ambiguous or format_first(is_open)
        for order, chunks in self.chunks.items():
            chunks.append(results[order])

    def build(self, source: str) -> Floats:
        orders = list(self.chunks)[: None if self.first_ambiguous else 1]
        results = {order: np.concatenate(self.chunks[order]) for order in orders}
        self.chunks.clear()
        # Any 31/12/25 parses year-first too, but then the dates spread over decades.
        spans = {order: np.ptp(times) for order, times in results.items() if self.first_ambiguous}
        if spans.get("year-first", 0) > 2 * min(spans.values(), default=0):
            del results["year-first"]
        (order, times), *others = results.items()
        if not all(np.array_equal(times, other) for _, other in others):
            choices = " or ".join(results)
            raise RecnsError(f"{self.first_ambiguous} could be {choices}. Pass --date-order.")
        self.date_order = order if self.first_ambiguous and not others else self.date_order
        self.unit = (self.unit or self._infer_unit(times)) if self.is_numeric else None
        if self.unit is None:
            return convert_to_seconds(times, source)
        units_per_second, epoch = TIME_UNITS[self.unit]
        return np.round((times - epoch) / units_per_second, 3 if units_per_second < 1 else 6)

    def _infer_unit(self, times: Floats) -> str | None:
        """Return the unit whose range holds the whole column, or None for Unix time or ordinals."""
        ranges = {"ticks": (6.2e17, 6.6e17), "filetime": (1.2e17, 1.4e17)}
        low, high = times.min(), times.max()
        if DATE_NAME.search(self.name):
            ranges |= {"days": (1e4, 25569), "spreadsheet": (3e4, 6e4)}
        elif high < 6e4 and (times % 1).any():
            ranges |= {"spreadsheet": (3e4, 6e4)}
        return next((unit for unit, (a, b) in ranges.items() if a <= low <= high < b), None)
