"""The schemas of event logs and item tables. The command builds its flags from these fields."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import BeforeValidator, PositiveFloat, field_validator

from recns.config.base import BaseConfig

Names = Annotated[
    tuple[str, ...],
    BeforeValidator(
        lambda names: names.split(",") if isinstance(names, str) else [*map(str, names)]
    ),
]
Format = Literal["csv", "parquet", "jsonl", "xlsx", "adjacency", "mind", "movielens"]
DateOrder = Literal["day-first", "month-first", "year-first"]
TimeUnit = Literal["s", "ms", "us", "ns", "days", "spreadsheet", "ticks", "filetime"]
Quote = Literal["double", "single", "backslash", "none"]
DecimalMark = Literal["point", "comma"]
ColumnType = Literal["texts", "labels", "numbers", "dates", "vectors", "none"]

NONE = "none"
"""The value of a column option that disables the role."""
LAYOUT_FIELDS = "format", "columns", "separator", "sheet"
VALUE_FIELDS = "click_values", "shown_values", "dislike_values", "return_values"


class _Options(BaseConfig):
    def without(self, names: Iterable[str]) -> Self:
        return self.model_copy(update=dict.fromkeys(names))


class ReadOptions(_Options):
    """A field that is None is inferred. `Events.read_options` has the inferred values filled in."""

    format: Format | None = None
    """The file format, if the extension does not determine it."""
    columns: Names | None = None
    """Comma-separated column names for a file with no header."""
    user_col: str | None = None
    """The column of user ids, or 'none' if all sessions or orders are anonymous."""
    item_col: str | None = None
    """The column of item ids, or of lists of impressions."""
    clicked_col: str | None = None
    """The column that separates positives from impressions, or 'none' if all are positive."""
    clicked_type: Literal["flag", "count"] | None = None
    """Whether the click column holds yes/no flags, or counts that are positive above 0."""
    event_col: str | None = None
    """The column of event types, such as view and purchase, or 'none'."""
    rating_col: str | None = None
    """The column of ratings, or 'none'."""
    disliked_col: str | None = None
    """The yes/no column that marks dislikes, or 'none'."""
    returned_col: str | None = None
    """The yes/no column that marks returns, or 'none'."""
    status_col: str | None = None
    """The column of order statuses, where refunded or cancelled marks a return, or 'none'."""
    session_col: str | None = None
    """The column of session ids, or 'none'."""
    order_col: str | None = None
    """The column of order or invoice ids, or 'none'."""
    quantity_col: str | None = None
    """The column of quantities, or 'none'. A negative quantity is a return."""
    price_col: str | None = None
    """The column of unit prices, or 'none'."""
    time_col: str | None = None
    """The column of timestamps, a pair such as date,time, or 'none'."""
    ignore_cols: Names | None = None
    """Comma-separated columns that get no role."""
    click_values: Names | None = None
    """Comma-separated click or event values that mean a positive."""
    shown_values: Names | None = None
    """Comma-separated values that mean an impression."""
    dislike_values: Names | None = None
    """Comma-separated values that mean a dislike."""
    return_values: Names | None = None
    """Comma-separated event or status values that mean a return."""
    guest_values: Names | None = None
    """Comma-separated user ids that mean an anonymous user, such as 0."""
    literal_ids: Names | None = None
    """Comma-separated ids that are real although they look like placeholders, such as null."""
    min_rating: float | None = None
    """Lower ratings are dislikes. By default the lowest third of the scale is."""
    rating_bottom: float | None = None
    """The minimum of the rating scale. A lower value means unrated."""
    rating_top: PositiveFloat | None = None
    """The maximum of the rating scale, if not the highest rating."""
    unrated_values: Names | None = None
    """Comma-separated numbers in the rating column that mean unrated, such as 0 or 99."""
    time_unit: TimeUnit | None = None
    """The unit of numeric timestamps."""
    date_order: DateOrder | None = None
    """The field order of dates such as 01/02/2026."""
    decimal: DecimalMark | None = None
    """The decimal mark of ratings, quantities and prices."""
    shown: Path | None = None
    """A second file, of impressions."""
    separator: str | None = None
    """The field separator, if not a comma, semicolon, tab or pipe."""
    list_separator: str | None = None
    """The separator of item ids within one cell."""
    quote: Quote | None = None
    """The quote character of a text file. backslash is double quotes with backslash escapes."""
    encoding: str | None = None
    """The encoding of text files that are not UTF-8."""
    sheet: str | None = None
    """The sheet of a workbook."""

    @field_validator("unrated_values")
    @classmethod
    def _validate_numbers(cls, values: tuple[str, ...] | None) -> tuple[str, ...] | None:
        return values and tuple(f"{float(value):.9g}" for value in values)

    def merge(self, overrides: "ReadOptions") -> "ReadOptions":
        """Return these options updated by the set fields of `overrides`. Value lists are united."""
        changes = overrides.model_dump(exclude_none=True)
        remapped = {value.lower() for name in VALUE_FIELDS for value in changes.get(name, ())}
        for name in VALUE_FIELDS:
            kept = [value for value in getattr(self, name) or () if value.lower() not in remapped]
            changes[name] = (*kept, *changes.get(name, ())) or None
        return self.model_copy(update=changes)


COLUMN_FIELDS = tuple(name for name in ReadOptions.model_fields if name.endswith("_col"))


class ItemOptions(_Options):
    """The schema of an item table. A field that is None is inferred."""

    items_id_col: str | None = None
    """The item table's column of item ids."""
    items_title_col: str | None = None
    """The item table's column of titles, or 'none'."""
    items_available_col: str | None = None
    """The item table's column of availability flags or stock counts, or 'none'."""
    items_types: Names | None = None
    """Comma-separated COLUMN=TYPE: texts, labels, numbers, dates, vectors, or none to drop it."""
    label_separator: str | None = None
    """The separator of labels within one cell of the item table, or 'none'."""
    items_decimal: DecimalMark | None = None
    """The decimal mark of the item table."""
    items_date_order: DateOrder | None = None
    """The field order of the item table's dates."""
    items_columns: Names | None = None
    """Comma-separated column names for an item table with no header."""
    items_separator: str | None = None
    """The item table's field separator."""
    items_quote: Quote | None = None
    """The item table's quote character."""
    items_sheet: str | None = None
    """The item table's sheet of a workbook."""

    @field_validator("items_types")
    @classmethod
    def _validate_types(cls, pairs: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for name, _, column_type in (pair.rpartition("=") for pair in pairs or ()):
            if not name or column_type not in get_args(ColumnType):
                raise ValueError(f"write COLUMN=TYPE, with a type of {get_args(ColumnType)}")
        return pairs
