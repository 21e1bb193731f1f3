"""Opens text files: detects the header row, the separator and the quote character."""

import csv
import glob
import mmap
import re
from collections.abc import Sequence

from recns.config.reading import NONE, ReadOptions
from recns.errors import RecnsError, format_values
from recns.io.decoding import DecodedFile
from recns.io.table import Connection, Table, quote_sql
from recns.limits import MAX_LINE_BYTES

SEPARATORS = ",", "\t", ";", "|"
NO_SEPARATOR = "\x1f"
QUOTES = {"double": '""', "single": "''", "backslash": '"\\', NONE: ""}
"""The quote character and its escape character."""
MAX_HEADER_LINE = 50
MOVIELENS_COLUMNS = "user_id", "item_id", "rating", "timestamp"
MIND_COLUMNS = "impression", "user_id", "time", "history", "impressions"
MIND_QUERY = """
    WITH timed AS (SELECT *, strptime(c2, '%m/%d/%Y %I:%M:%S %p') AS ts FROM behaviors),
    shown AS (SELECT c1, unnest(string_split(trim(c4), ' ')) AS entry, ts FROM timed),
    histories AS (SELECT c1, string_split(trim(c3), ' ') AS items, min(ts) AS ts FROM timed
                  GROUP BY c1, c3),
    clicks AS (SELECT c1, unnest(items) AS item, generate_subscripts(items, 1) AS index,
               ts - to_seconds(len(items) + 1) AS start FROM histories)
    SELECT c1, split_part(entry, '-', 1), split_part(entry, '-', 2), ts FROM shown
    UNION ALL
    (SELECT c1, item, '1', min(start) + to_seconds(index) FROM clicks WHERE item != ''
     GROUP BY c1, item, index ORDER BY c1, index, item)
"""
"""History items get timestamps one second apart, ending before the user's first impression."""


def open_delimited(
    connection: Connection, file: DecodedFile, options: ReadOptions, file_format: str
) -> Table:
    def open_csv(names: Sequence[str], separator: str, skip: int = 0) -> Table:
        is_unquoted = file_format in ("mind", "adjacency") or separator == "::"
        quote = NONE if is_unquoted else options.quote
        return _open_csv(connection, file, names, separator, skip, quote)

    with file.path.open(encoding="utf-8") as stream:
        head = [stream.readline(MAX_LINE_BYTES).rstrip("\n") for _ in range(MAX_HEADER_LINE)]
    if not (lines := [line for line in head if line.strip()]):
        raise RecnsError(f"{file.source} is empty. Export it again.")
    if file_format == "adjacency":
        table = open_csv(["line"], NO_SEPARATOR)
        words = "list_filter(string_split(replace(c0, chr(9), ' '), ' '), lambda word: word != '')"
        rows = table.relation.project(f"{words} AS words").project("words[1], words[2:]")
        return Table(
            file.source,
            ("user", "items"),
            rows.filter("#1 IS NOT NULL"),
            has_header=False,
            is_adjacency=True,
            validate_row_count=table.validate_row_count,
        )
    if file_format == "mind":
        table = open_csv(MIND_COLUMNS, "\t")
        table.relation.create_view("behaviors")
        names, rows = ("user_id", "item_id", "clicked", "time"), connection.db.sql(MIND_QUERY)
        return Table(file.source, names, rows, validate_row_count=table.validate_row_count)

    explicit = (options.separator.replace("\\t", "\t"),) if options.separator else ()
    for index, line in enumerate(head):
        for separator in sorted(explicit or SEPARATORS, key=lambda s: -len(_split_line(line, s))):
            cells = _split_line(line, separator, options.quote)
            is_listed_id = len(cells) == 1 and line != lines[0] and "_" not in line
            if connection.is_header(cells) and not is_listed_id:
                body = [] if options.quote == "single" else head[index + 1 :]
                header = _pad_header(options.columns or cells, body, separator)
                table = open_csv(header, separator, index + 1)
                if title_count := sum(bool(line.strip()) for line in head[:index]):
                    table.notes.append(f"Lines skipped above the header: {title_count}.")
                return table
    is_dat = file_format == "dat" and lines[0].count("::") == 3
    is_movielens = file_format == "movielens" or is_dat
    if columns := connection.default_names or (MOVIELENS_COLUMNS if is_movielens else None):
        if len(columns) == 1:
            return open_csv([""], _detect_single_column_separator(connection, file, lines))
        for separator in explicit or ("::", *SEPARATORS, " "):
            width = len(_split_line(lines[0], separator, options.quote))
            if len(columns) in (width, lines[0].count(separator) + 1):
                return open_csv(columns, separator)
        raise RecnsError(
            f"{file.source}: the first row, {lines[0][:80]!r}, does not have the columns "
            f"{format_values(columns)}. Name every column with --columns, or pass --separator."
        )
    if file_format == "txt" and _is_adjacency_list(connection, lines):
        return open_delimited(connection, file, options, "adjacency")
    headers = (_split_line(line, mark) for line in lines[:5] for mark in explicit or SEPARATORS)
    found = format_values(sorted(headers, key=len, reverse=True)[0], 12)
    raise RecnsError(f"{file.source}: found only the columns {found}. {connection.remedy}")


def _split_line(line: str, separator: str, quote: str | None = None) -> list[str]:
    if len(separator) > 1 or len(line) >= csv.field_size_limit():
        cells = line.split(separator)
    else:
        mark = "'" if quote == "single" else '"'
        reader = csv.reader([line], delimiter=separator, quotechar=mark, skipinitialspace=True)
        cells = next(reader, [])
    while cells and not cells[-1].strip():
        cells.pop()
    return [cell.strip() for cell in cells]


def _pad_header(names: Sequence[str], lines: Sequence[str], separator: str) -> Sequence[str]:
    """Add names for the cells that every row has beyond the header."""
    lines = [line for line in lines if line.strip()]
    widths = {len(_split_line(line + "x", separator)) for line in lines}
    width = max((len(_split_line(line, separator)) for line in lines), default=0)
    if len(widths) != 1 or width <= len(names):
        return names
    if all(line.startswith(f'"{n}"{separator}') for n, line in enumerate(lines, 1)):
        return ["", *names]  # R writes row numbers without a column name
    return [*names, *(f"column {n + 1}" for n in range(len(names), width))]


def _detect_single_column_separator(
    connection: Connection, file: DecodedFile, lines: Sequence[str]
) -> str:
    for separator in SEPARATORS:
        widths = {len(_split_line(line, separator)) for line in lines} - {0}
        if widths == {1} and any(separator in line for line in lines):
            return separator
        if widths and min(widths) > 1:
            raise RecnsError(
                f"{file.source} has several columns, such as {lines[0][:80]!r}. "
                f"{connection.remedy} Or write one id on each line."
            )
    return NO_SEPARATOR


def _is_adjacency_list(connection: Connection, lines: Sequence[str]) -> bool:
    """Lines of equal width, or with mixed whitespace or token styles, may be table rows."""
    rows, text = [line.split() for line in lines], "\n".join(map(str.strip, lines))
    tokens = [token for row in rows for token in row[1:]]
    widths = set(map(len, rows))
    return (
        not (re.search('[,;|"]|::', text) or (" " in text and "\t" in text))
        and not any(map(connection.is_header, rows))
        and len({bool(re.search(r"\d", token)) for token in tokens}) <= 1
        and not any(token.istitle() and token.isalpha() for token in tokens)
        and (len(widths) > 1 or (widths == {2} and all(map(str.isdecimal, rows[0]))))
    )


def _detect_quote(file: DecodedFile, separator: str) -> str:
    """Search the whole file for quotes that RFC 4180 does not allow."""
    mark = re.escape(separator[0])
    patterns = {"backslash": rf'\\"[^"\s{mark}]'}
    if separator == "\t":
        patterns[NONE] = r'"(?<![^\t\n]")[^"\t\n]+" *[^"\s]'
    with file.path.open("r+b") as stream, mmap.mmap(stream.fileno(), 0) as data:
        return next((key for key in patterns if re.search(patterns[key].encode(), data)), "double")


def _open_csv(
    connection: Connection,
    file: DecodedFile,
    names: Sequence[str],
    separator: str,
    skip: int,
    quote: str | None,
) -> Table:
    with file.path.open("rb+") as stream:  # a quote in a title line would break `skiprows`
        header = b"".join(stream.readline() for _ in range(skip))
        stream.seek(0)
        stream.write(re.sub(b"[\"']", b" ", header))
    notes = []
    if quote is None and '"' in file.characters:
        quote = _detect_quote(file, separator)
        notes = [] if quote == "double" else [f"Quote character: {quote}."]
    marks = QUOTES[quote or NONE]
    relation = connection.db.read_csv(
        glob.escape(str(file.path)),
        columns={f"c{column}": "VARCHAR" for column in range(len(names))},
        sep=separator,
        skiprows=skip,
        quotechar=marks[:1],
        escapechar=marks[1:],
        header=False,
        auto_detect=False,
        hive_partitioning=False,
        max_line_size=MAX_LINE_BYTES,
        store_rejects=True,
    )

    def validate_row_count(row_count: int) -> None:
        for line, cause, text in connection.db.execute(
            "SELECT line, error_type, csv_line FROM reject_errors "
            "WHERE regexp_matches(csv_line, '[^\\s,;|]') ORDER BY line LIMIT 1"
        ).fetchall():
            raise RecnsError(
                f"{file.source}, line {line:,}: {cause.lower()} in {text.strip()[:80]!r}, where "
                f"{len(names)} columns were expected. Correct it, export the file again if it is "
                "truncated, or pass --quote (--items-quote for an item table)."
            )
        if marks and row_count + skip < file.count_lines():
            _reject_joined_rows(table, separator, is_padded=f"{separator} ".encode() in header)
        if len(names) > 1:
            _validate_last_line(table, file, separator)

    table = Table(file.source, names, relation, validate_row_count=validate_row_count, notes=notes)
    table.has_whitespace, table.has_header = bool(file.characters - {separator, '"'}), skip > 0
    return table


def _reject_joined_rows(table: Table, separator: str, is_padded: bool) -> None:
    """Two stray quotes join rows into one cell, each line of which has a row's separator count."""
    mark, last = f"\\x{{{ord(separator[0]):x}}}", len(table.names) - 1
    cell = f"[^{mark}\\n]*"
    next_cell = mark + (cell if is_padded else f"([^{mark}\\n ]{cell})?")
    for n, name in enumerate(table.names):
        first, middle, final = (f"{cell}({next_cell}){{{count}}}" for count in (last - n, last, n))
        pattern = quote_sql(f"{first}(\\n+{middle})*\\n+{final}")
        is_joined = f"contains(c{n}, chr(10)) AND regexp_full_match(c{n}, {pattern})"
        for (text,) in table.relation.filter(is_joined).limit(1).project(f"c{n}").fetchall():
            lines = text.splitlines()
            raise RecnsError(
                f"{table.source}: a stray quote in column {name!r}, before {lines[0][:60]!r}, "
                f"joins {len(lines):,} rows into one. Remove it, or pass --quote none "
                "(--items-quote for an item table)."
            )


def _validate_last_line(table: Table, file: DecodedFile, separator: str) -> None:
    """A file that is truncated inside its last cell still has all its columns."""
    with file.path.open("rb") as stream:
        stream.seek(max(0, file.path.stat().st_size - 4096))
        *lines, last_line = stream.read().decode(errors="ignore").split("\n")
    if not last_line.strip():
        return
    table.notes.append("The last line has no line ending: check that the file is complete.")
    cell = last_line.rpartition(separator)[2]
    others = [line.rpartition(separator)[2] for line in lines[1:] if line.strip()]
    if len(others) < 2 or len(set(map(len, others))) > 1 or not 0 < len(cell) < len(others[0]):
        return
    is_prefix = len(others[0]) > 3 and any(other.startswith(cell) for other in others)
    is_timestamp = cell[0].isdecimal() and len(others[0]) > 9
    if re.fullmatch(r"[\w :+-]*\d", others[0]) and (is_prefix or is_timestamp):
        raise RecnsError(
            f"{table.source} seems truncated in its last cell, {cell[:60]!r}. Export it again, "
            "or add a line ending if it is complete."
        )
