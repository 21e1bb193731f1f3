"""Builds the query that selects one column for each role of a schema."""

import re

from duckdb import DuckDBPyRelation

from recns.errors import RecnsError
from recns.io.schema import ID_ROLES, NUMBER_ROLES, Schema, is_id_list
from recns.io.table import FLOAT_TYPES, Table, quote_sql, trim_sql
from recns.io.timestamps import add_seconds, select_time

MAX_EXACT_INTEGERS = {"FLOAT": 2**24, "DOUBLE": 2**53, "DECIMAL": "'infinity'::DOUBLE"}


def select_roles(table: Table, schema: Schema, list_separator: str | None) -> DuckDBPyRelation:
    """Select `is_blank`, `time` (see `add_seconds`), and each role as text, a list or a float."""
    item = schema.columns["item"]
    has_lists = "clicked_items" in schema.columns or is_id_list(table, item)
    columns = {"is_blank": table.select_is_blank(item)}
    for role, column in schema.columns.items():
        if has_lists and role in ("item", "clicked_items"):
            columns[role] = _select_id_list(table, column, list_separator)
        elif role in NUMBER_ROLES and table.is_numeric(column):
            columns[role] = f"try_cast(c{column} AS FLOAT)"
        else:
            columns[role] = (
                select_id(table, column) if role in ID_ROLES else table.select_text(column)
            )
    if schema.time_columns:
        columns["time"] = select_time(table, schema.time_columns)
    rows = table.relation.project(", ".join(f'{sql} AS "{role}"' for role, sql in columns.items()))
    return add_seconds(rows) if schema.time_columns else rows


def select_id(table: Table, column: int) -> str:
    if table.is_list(column) or table.types[column].id == "map":
        raise RecnsError(
            f"{table.source}: the ids in {table.names[column]!r} are not scalars. "
            "Give each its own row."
        )
    _validate_exact_ids(table, column, f"[c{column}]")
    is_float = table.types[column].id in FLOAT_TYPES
    return f"try_cast(c{column} AS HUGEINT)::VARCHAR" if is_float else table.select_text(column)


def _validate_exact_ids(table: Table, column: int, ids_sql: str) -> None:
    limit = MAX_EXACT_INTEGERS.get(re.split(r"\W", str(table.types[column]))[0])
    is_inexact = f"lambda id: NOT isnan(id) AND (id != round(id) OR abs(id) >= {limit})"
    if column in table.rounded_columns or (
        limit and table.has_row(f"len(list_filter({ids_sql}, {is_inexact})) > 0")
    ):
        raise RecnsError(
            f"{table.source}: the ids in {table.names[column]!r} are fractions or rounded numbers. "
            "Store them as text or integers."
        )


def _select_id_list(table: Table, column: int, separator: str | None) -> str:
    if table.is_list(column):
        if re.search(r"STRUCT|MAP|\]\[", str(table.types[column])):
            raise RecnsError(
                f"{table.source}: {table.names[column]!r} holds lists of records, not of ids. "
                "Give each record its own row."
            )
        _validate_exact_ids(table, column, f"c{column}")
        return f"c{column}::{'HUGEINT[]::' if table.is_numeric(column) else ''}VARCHAR[]"
    if table.is_numeric(column):
        return f"list_filter([{select_id(table, column)}], lambda id: id IS NOT NULL)"
    # All list columns share one separator, so that a list of one id may contain a space.
    lists = (f"c{n}" for n in range(len(table.names)) if n == column or is_id_list(table, n))
    pattern = "[,;|]" if separator is None else re.escape(separator)
    if separator is None and not table.has_row(
        f"regexp_matches(concat({', '.join(lists)}), '[,;|]')"
    ):
        pattern = " +"
    parts = f"regexp_split_to_array(trim({table.select_text(column)}, '[]'), {quote_sql(pattern)})"
    unquoted = f"list_transform({parts}, lambda id: trim({trim_sql('id')}, '''\"'))"
    return f"list_filter({unquoted}, lambda id: id != '')"
