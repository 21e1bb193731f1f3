"""A source of rows opened in DuckDB, and batches of its rows."""

import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from json import JSONDecodeError
from lzma import LZMAError
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import duckdb
import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType
from python_calamine import CalamineError

from recns.data.column_names import ITEM, USER, normalize_name
from recns.data.item_parsing import MISSING_CELLS
from recns.errors import RecnsError, format_values
from recns.io.temporary_directories import temporary_directory
from recns.kernels import Ints

PARSER_ERRORS = duckdb.Error, pa.ArrowException, CalamineError, JSONDecodeError, UnicodeError
READ_ERRORS = *PARSER_ERRORS, EOFError, OSError, zlib.error, LZMAError
FLOAT_TYPES = "float", "double", "decimal"
SAMPLE_ROWS = 200
MAX_CATEGORIES = 50


class Connection(ExitStack):
    """A DuckDB connection and a temporary directory. READ_ERRORS leave it as RecnsError."""

    def __init__(
        self, is_header: Callable[[Sequence[str]], bool], remedy: str, names: Sequence[str] | None
    ) -> None:
        """A file in which no row `is_header` gets `names`, or else is refused with `remedy`."""
        super().__init__()
        self.is_header, self.remedy, self.default_names = is_header, remedy, names
        self.directory = self.enter_context(temporary_directory(Path(gettempdir())))
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "temp_directory": str(self.directory),
            "arrow_large_buffer_size": True,  # a batch may hold more than 2 GiB of text
        }
        self.db = self.enter_context(duckdb.connect(config=config))
        self.db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        self.source = "the frame"
        self.push(lambda _, error, __: _convert_read_error(self.source, error))


@dataclass
class Table:
    """`relation` has columns c0, c1, ...; `names` has the source's, with `a.b` for nested ones."""

    source: str
    names: Sequence[str]
    relation: duckdb.DuckDBPyRelation
    is_typed: bool = False
    """False for text files and workbooks, whose cells are trimmed."""
    has_whitespace: bool = True
    has_header: bool = True
    is_adjacency: bool = False
    rounded_columns: frozenset[int] = frozenset()
    validate_row_count: Callable[[int], None] = field(default=lambda row_count: None)
    notes: list[str] = field(default_factory=list)
    ignored_columns: Collection[int] = ()

    def __post_init__(self) -> None:
        self.types = self.relation.types
        columns = enumerate(zip(self.names, self.types, strict=True))
        fields = [
            leaf for n, (name, dtype) in columns for leaf in _flatten(name, f"#{n + 1}", dtype)
        ]
        self.names = [name for name, _ in fields]
        aliases = (f"{sql} AS c{n}" for n, (_, sql) in enumerate(fields))
        self.relation = self.relation.project(", ".join(aliases))
        self.types = self.relation.types

    def find_columns(self, names: Collection[str], attributes: bool = True) -> list[int]:
        """Match whole names, or else nested fields. `attributes` includes `item.*` and `user.*`."""
        columns = [(n, name) for n, name in enumerate(self.names) if n not in self.ignored_columns]
        return [n for n, name in columns if normalize_name(name) in names] or [
            n
            for n, (*parents, leaf) in ((n, name.split(".")) for n, name in columns)
            if normalize_name(leaf) in names
            and (attributes or (ITEM | USER).isdisjoint(map(normalize_name, parents)))
        ]

    def get_column(self, name: str, flag: str) -> int:
        """Return the index of the column that the user named with `flag`."""
        columns = [n for n, other in enumerate(self.names) if other.strip() == name]
        if len(columns := columns or self.find_columns({normalize_name(name)})) != 1:
            raise RecnsError(
                f"{self.source} has {'more than one' if columns else 'no'} column {name!r}. "
                f"Pass {flag} one of {format_values(self.names, 20)}."
            )
        return columns[0]

    def is_list(self, column: int) -> bool:
        return self.types[column].id in ("list", "array")

    def is_numeric(self, column: int) -> bool:
        """Whether the column's type is a number or a list of numbers."""
        dtype = str(self.types[column]).removesuffix("[]").lower()
        return dtype.endswith(("int", "integer")) or dtype.startswith(FLOAT_TYPES)

    def select_text(self, column: int) -> str:
        """Return SQL for a column as text, with NULL for an empty cell."""
        sql = f"c{column}::VARCHAR"
        return f"nullif({trim_sql(sql) if self.has_whitespace and not self.is_typed else sql}, '')"

    def select_is_blank(self, key: int) -> str:
        """Return SQL for whether a row is empty or repeats the header, as after concatenation."""
        texts, names = map(self.select_text, range(len(self.names))), map(quote_sql, self.names)
        pairs = list(zip(texts, names, strict=True))
        is_empty = " AND ".join(f"{text} IS NULL" for text, _ in pairs)
        is_header = " AND ".join(f"coalesce({text} = {name}, true)" for text, name in pairs)
        is_likely = f"c{key} IS NULL"  # testing one cell first is cheaper
        if self.types[key].id == "varchar":
            is_likely += (
                f" OR c{key} < '!' OR c{key} >= chr(160) OR prefix(c{key}, {pairs[key][1]})"
            )
        return (
            f"CASE WHEN {is_likely} THEN {is_empty if self.is_typed else is_header} ELSE false END"
        )

    def has_row(self, condition: str) -> bool:
        return bool(self.relation.filter(condition).limit(1).project("1").fetchall())

    def get_categories(self, columns: Sequence[int], condition: str = "true") -> list[list[str]]:
        """Return the MAX_CATEGORIES most frequent values of each whole column, in one scan."""
        texts = (f"coalesce(c{n}::VARCHAR, '')" for n in columns)
        query = ", ".join(f"approx_top_k({text}, {MAX_CATEGORIES})" for text in texts)
        found = self.relation.filter(condition).aggregate(query).fetchall()[0] if columns else []
        return [[value.strip() for value in values or ()] for values in found]

    @cached_property
    def first_rows(self) -> list[tuple[str, ...]]:
        texts = (f"trim(coalesce(left(c{n}::VARCHAR, 200), ''))" for n in range(len(self.names)))
        return self.relation.limit(SAMPLE_ROWS).project(", ".join(texts)).fetchall()

    def get_sample(self, column: int) -> list[str]:
        """Return some non-missing cells. The result is empty only if the whole column is."""
        skipped = MISSING_CELLS | {self.names[column].lower()}
        cells = [row[column] for row in self.first_rows]
        if len(cells) == SAMPLE_ROWS and skipped.issuperset(map(str.lower, cells)):
            cells = self._categories_of_sparse_columns[column]
        return [cell for cell in cells if cell.lower() not in skipped]

    @cached_property
    def _categories_of_sparse_columns(self) -> dict[int, list[str]]:
        columns = [
            n
            for n, name in enumerate(self.names)
            if {row[n].lower() for row in self.first_rows} <= MISSING_CELLS | {name.lower()}
        ]
        return dict(zip(columns, self.get_categories(columns), strict=True))


@dataclass
class RowBatch:
    table: Table
    cells: pa.RecordBatch
    row_numbers: Ints

    def format_location(self, row: int, column: int) -> str:
        name = self.table.names[column]
        return f"{self.table.source}, data row {self.row_numbers[row]:,}, column {name!r}"


def _flatten(name: str, sql: str, dtype: DuckDBPyType) -> Iterator[tuple[str, str]]:
    if dtype.id != "struct":
        yield name, sql
        return
    children: Any = dtype.children
    for key, child in children:
        yield from _flatten(f"{name}.{key}", f"struct_extract({sql}, {quote_sql(key)})", child)


def quote_sql(value: str | list[str]) -> str:
    """Return a SQL literal. Bound parameters would execute the relation eagerly."""
    return str(duckdb.ConstantExpression(value))


def trim_sql(sql: str) -> str:
    """Return SQL that trims a text. Few cells are padded, so testing first is cheaper."""
    is_padded = f"{sql} < '!' OR {sql} >= chr(160) OR suffix({sql}, ' ') OR suffix({sql}, chr(160))"
    return f"CASE WHEN {is_padded} THEN trim({sql}, ' ' || chr(9) || chr(160)) ELSE {sql} END"


def _convert_read_error(source: str, error: BaseException | None) -> None:
    if not isinstance(error, READ_ERRORS):
        return
    cause = str(error).strip().split("\n")[0][:300] or type(error).__name__
    message = (
        f"{source} is truncated, corrupt or of another format ({cause}). Export it again, "
        "or pass --format."
    )
    if isinstance(error, duckdb.OutOfMemoryException):
        message = f"There is not enough memory to read {source}. Use a subset of it."
    elif isinstance(error, FileNotFoundError | PermissionError):
        message = f"Cannot open {source}: {error.strerror}."
    elif source == "the frame":
        message = f"Cannot read the frame: {cause}. Drop unused columns."
    elif isinstance(error, UnicodeError) or "unicode" in str(error).lower():
        message = (
            f"{source} is not valid UTF-8. Pass --encoding, such as cp1252 or utf-16. "
            "If it is compressed or binary, give it its usual extension, such as .gz or .xlsx."
        )
    raise RecnsError(message) from None
