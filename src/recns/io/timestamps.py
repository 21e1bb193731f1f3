"""Finds the time columns of a table, and builds the query that parses them."""

import re
from collections.abc import Sequence

from duckdb import DuckDBPyRelation

from recns.data.column_names import TIME, normalize_name, split_words
from recns.errors import RecnsError, format_values
from recns.io.table import Table

DATE_ORDERS = {"day-first": "%d %m", "month-first": "%m %d", "year-first": "%y %m %d"}
TIME_FORMATS = "| %H:%M| %H:%M:%S| %H:%M:%S.%f| %I:%M %p| %I:%M:%S %p| %H| %I %p".split("|")
MONTH_NAME_FORMATS = "%d %b %y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"
UTC_OFFSETS = {"Z": 0, "UTC": 0, "GMT": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}
UTC_OFFSETS |= {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
"""In hours. BST, CST and IST are ambiguous, and are refused."""

ISO = r"\d{4}[-/]\d\d[-/]\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?Z?)?)?"
ISO_ZONED = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?([+-]\d\d(:\d\d)?| UTC| [A-Za-z]+/\S+)"
DATE = (
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?([-/.]\d\d?[-/.]|[- ][A-Za-z]{3,9}[- ])(\d\d)?\d\d"
    r"|[A-Za-z]{3,9} \d\d?,? \d{4})"
)
TIME_OF_DAY = r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?"
NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")
UNIX_TIME = r"(9|1\d|20)\d{8}(\d{3}){0,3}(\.\d+)?"
"""1998 to 2036, in seconds to nanoseconds."""
YEAR, MONTH, DAY = r"(19[7-9]\d|20\d\d)", "(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
HOUR, MINUTE = r"([01]\d|2[0-3])", r"([0-5]\d)"
COMPACT_DATES = {
    YEAR + MONTH + DAY: r"\1-\2-\3",
    YEAR + MONTH + DAY + "[T ]?" + HOUR: r"\1-\2-\3 \4:00:00",
    YEAR + MONTH + DAY + "[T ]?" + HOUR + MINUTE: r"\1-\2-\3 \4:\5:00",
    YEAR + MONTH + DAY + "[T ]?" + HOUR + MINUTE + MINUTE + "Z?": r"\1-\2-\3 \4:\5:\6",
    r"([0-3]?\d)" + DAY + YEAR: r"\1/\2/\3",
}
"""Patterns without separators, and the replacements that insert them."""
COMPACT_TIMES = {HOUR + MINUTE: r"\1:\2", HOUR + MINUTE + MINUTE: r"\1:\2:\3"}
TIME_OF_DAY_NAMES = split_words("timeofday clock hour zeit uhrzeit heure hora")
TIME_NAME = re.compile(
    "time|date|stamp|epoch|^day$|^ts?$|edat$|^(created|added|released|uploaded)$"
)
DATE_NAME = re.compile("date|ed$")
ATTRIBUTE_NAME = re.compile(
    "birth|dob|releas|publi|upload|signup|regist|join|expir|launch|since|^(item|product|user|cust)"
)
"""Such a column dates the user or the item, not the event."""
CODE_NAME = re.compile("(id|no|nr|number|code|key|phone|hash|session|isbn|ean|sku|order|invoice)$")


def find_time_columns(table: Table, excluded: Sequence[int]) -> tuple[int, ...]:
    """Return no column, one column, or a date column and a time-of-day column."""

    def build_error(columns: Sequence[int], cause: str) -> RecnsError:
        found = format_values(table.names[column] for column in columns)
        return RecnsError(f"{table.source}: {found} {cause}. Pass --time-col a column, or none.")

    names = [normalize_name(name) for name in table.names]
    named = [column for name in TIME for column in table.find_columns({name}, attributes=False)]
    others = [n for n, name in enumerate(names) if name and not ATTRIBUTE_NAME.search(name)]
    others = [n for n in others if n not in (*excluded, *named)]
    time_names = TIME_OF_DAY_NAMES | {
        name.replace("date", "time") for name in names if "date" in name
    }
    times_of_day = [
        n
        for n in named + [n for n in others if names[n] in time_names]
        if _matches_sample(table, n, TIME_OF_DAY)
        or (names[n] == "time" and _matches_sample(table, n, "|".join(COMPACT_TIMES)))
    ]
    dates = [n for n in named if n not in times_of_day][:1]
    if not dates or (names[dates[0]] == "time" and not has_dates(table, dates[0])):
        found = [n for n in named + others if has_dates(table, n)]
        if found and dates:
            raise build_error([found[0], *dates], "could each be the time, or a part of it")
        if len(found) > 1:
            raise build_error(found, "could each be the time")
        if not (dates := found or named[:1]):
            numbers = [n for n in others if not CODE_NAME.search(names[n])]
            if numbers := [n for n in numbers if _matches_sample(table, n, UNIX_TIME)]:
                raise build_error(numbers, "could hold timestamps")
            return ()
    is_date_only = _matches_sample(table, dates[0], rf"{DATE}([T ]00:00:00\S*)?|\d{{7,8}}")
    return (dates[0], *times_of_day[:1]) if is_date_only else (dates[0],)


def has_dates(table: Table, column: int) -> bool:
    """Numbers count as dates only in a column whose name says so."""
    name = normalize_name(table.names[column])
    patterns = [DATE + "([T ,].*)?"]
    patterns += [UNIX_TIME, *COMPACT_DATES, r"[345]\d{4}[.,]\d+"] if TIME_NAME.search(name) else []
    patterns += [r"[345]\d{4}"] if TIME_NAME.search(name) and DATE_NAME.search(name) else []
    return _is_temporal(table, column) or _matches_sample(table, column, "|".join(patterns))


def _is_temporal(table: Table, column: int) -> bool:
    return table.types[column].id.startswith(("timestamp", "date"))


def _matches_sample(table: Table, column: int, pattern: str) -> bool:
    """A sample only proposes a format: `TimeBuilder` then refuses any row that does not fit it."""
    cells = table.get_sample(column)
    return bool(cells) and all(re.fullmatch(rf"(?:{pattern})(?:\.0)?", cell) for cell in cells)


def select_time(table: Table, columns: Sequence[int]) -> str:
    """Return SQL for a row's time, as a number or as text."""

    def expand(column: int, replacements: dict[str, str]) -> str:
        text = table.select_text(column)
        for pattern, replacement in replacements.items():
            if _matches_sample(table, column, pattern):
                arguments = f"{text}, '^{pattern}(?:\\.0)?$'"
                expanded = f"regexp_replace({arguments}, '{replacement}')"
                return f"CASE WHEN regexp_matches({arguments}) THEN {expanded} END"
        return text

    column, cells = columns[0], table.get_sample(columns[0])
    if _matches_sample(table, column, r"\d([.,]\d{1,5})?[eE]\+\d\d"):
        raise RecnsError(
            f"{table.source}: a spreadsheet has rounded the timestamps in {table.names[column]!r}. "
            "Export them again, or pass --time-col none."
        )
    text = expand(column, COMPACT_DATES)
    if len(columns) == 2:
        date = f"regexp_replace({text}, '[T ]00:00:00\\S*$', '')"
        return f"{date} || ' ' || {expand(columns[1], COMPACT_TIMES)}"
    if _is_temporal(table, column):
        return f"epoch(c{column})"
    is_number = table.is_numeric(column) or 2 * len([*filter(NUMBER.fullmatch, cells)]) > len(cells)
    if is_number and text == table.select_text(column):
        with_comma = f"try_cast(replace({text}, ',', '.') AS DOUBLE)"
        return f"coalesce(try_cast(c{column} AS DOUBLE), {with_comma})"
    return text


def add_seconds(rows: DuckDBPyRelation) -> DuckDBPyRelation:
    """Add `seconds`, and where that is NULL, a column of seconds for each of DATE_ORDERS.

    CASE and coalesce are lazy, so ISO and Unix times do not reach the slow formats.
    """
    if rows.types[rows.columns.index("time")].id != "varchar":
        return rows.project("*, time AS seconds")
    cases = [
        f"WHEN regexp_full_match(time, '{pattern}') THEN epoch(try_cast(time AS {dtype}))"
        for pattern, dtype in ((ISO, "TIMESTAMP"), (ISO_ZONED, "TIMESTAMPTZ"))
    ] + [f"WHEN regexp_full_match(time, '{UNIX_TIME}') THEN time::DOUBLE"]
    zone = rf"(:\d\d(\.\d+)?( [AP]M)?) ?((UTC|GMT)?[+-]\d\d?(:?\d\d)?|{'|'.join(UTC_OFFSETS)})$"
    separators = r"'^(\w+)[-/., ]+(\w+)[-/., ]+(\d+)[T,]? *', '\1 \2 \3 '"
    naive = rf"rtrim(regexp_replace(regexp_replace(time, '{zone}', '\1'), {separators}))"
    named = " ".join(
        f"WHEN '{name}' THEN {hours}" for name, hours in {"": 0, **UTC_OFFSETS}.items()
    )
    part = r"regexp_replace(zone, '^\D*([+-])(\d\d?):?(\d\d)?$', '{}')::INT"
    hours = part.format(r"\1\2") + " + " + part.format(r"\10\3") + " / 60"
    rows = rows.project(f"*, CASE {' '.join(cases)} END AS iso")
    for name, sql in (
        ("naive", naive),
        ("zone", f"regexp_extract(time, '{zone}', 4)"),
        ("shift", f"3600 * (CASE zone {named} ELSE {hours} END)"),
    ):
        rows = rows.project(f"*, CASE WHEN iso IS NULL THEN {sql} END AS {name}")

    def parse(pattern: str, *dates: str) -> str:
        formats = ", ".join(f"'{date}{time}'" for date in dates for time in TIME_FORMATS)
        seconds = f"epoch(try_strptime(naive, [{formats}])) - shift"
        return f"CASE WHEN regexp_matches(naive, '^{pattern}') THEN {seconds} END"

    short, long = r"\d\d? \d\d? \d\d( |$)", r"\d\d? \d\d? \d{4}"
    unambiguous = parse(r"\d{4} ", "%Y %m %d"), parse(r"(\d+ )?[A-Za-z]", *MONTH_NAME_FORMATS)
    columns = {
        name: f"coalesce({parse(long, order + ' %Y')}, {parse(short, order + ' %y')})"
        for name, order in DATE_ORDERS.items()
    }
    columns["year-first"] = parse(r"\d\d \d\d? \d\d?( |$)", DATE_ORDERS["year-first"])
    columns["seconds"] = f"coalesce(iso, {', '.join(unambiguous)})"
    aliases = (f'{sql} AS "{name}"' for name, sql in columns.items())
    return rows.project(", ".join(["* EXCLUDE (iso, naive, zone, shift)", *aliases]))
