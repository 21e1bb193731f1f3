"""Resolves the role of each column of an event table. An ambiguous table is refused."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from recns.config.reading import COLUMN_FIELDS, NONE, ReadOptions
from recns.data import column_names as names
from recns.data.column_names import NAMES_BY_ROLE, normalize_name
from recns.data.events import POSITIVE, RETURN
from recns.errors import RecnsError, format_values
from recns.io import label_mapping as labels
from recns.io.label_mapping import infer_outcome, matches_keywords, normalize_value
from recns.io.table import MAX_CATEGORIES, Table
from recns.io.timestamps import find_time_columns

ID_ROLES = "user", "item", "session", "order"
CATEGORY_ROLES = "clicked", "event", "disliked", "returned", "status"
NUMBER_ROLES = "rating", "quantity", "price"
PLURALS = {"clicked": "clicks", "disliked": "dislikes", "returned": "returns", "status": "statuses"}
PLURALS |= {"quantity": "quantities", "event": "event types", "clicked_items": "clicked items"}
COUNT_NAME = re.compile("play(?!er|list)|listen|watch|(?<!re)view(?!er)|purchase|bought")
USER_NAME = re.compile(
    "(user|customer|cust|buyer|client|member|visitor|account)(id|no|n..?ber|key)?$"
)
NEGATIVE_WORDS = labels.IMPRESSIONS | labels.DISLIKES | labels.RETURNS | labels.REVERSALS


@dataclass
class Schema:
    columns: dict[str, int]
    """The column index of each role. `clicked_items` lists the positives among the `item` list."""
    time_columns: tuple[int, ...] = ()
    is_count: bool = False
    """Whether the `clicked` column holds counts."""
    has_fixed_outcomes: bool = False
    """Whether the event and rating columns are stored without deciding any outcome."""

    def get_unused_columns(self, table: Table) -> list[int]:
        used = {*self.columns.values(), *self.time_columns}
        return [column for column, name in enumerate(table.names) if name and column not in used]

    def describe(self, table: Table) -> str:
        roles = {
            "counts" if role == "clicked" and self.is_count else PLURALS.get(role, f"{role}s"): [n]
            for role, n in self.columns.items()
        } | {"times": list(self.time_columns), "unused": self.get_unused_columns(table)}
        found = {role: format_values(table.names[n] for n in roles[role]) for role in roles}
        return "; ".join(f"{role} {found[role]}" for role in roles if found[role])

    def to_options(self, table: Table) -> dict[str, Any]:
        """Return the fields of `ReadOptions` that select these columns."""
        options: dict[str, Any] = {
            f"{role.removesuffix('_items')}_col": table.names[column].strip()
            for role, column in self.columns.items()
            if not (self.has_fixed_outcomes and role in ("event", "rating"))
        }
        if self.time_columns:
            options["time_col"] = ",".join(table.names[n].strip() for n in self.time_columns)
        return options | ({"clicked_type": "count"} if self.is_count else {})


def is_header(cells: Sequence[str], options: ReadOptions) -> bool:
    """Whether `cells` name an item column, and a user, session or order column."""
    found = set(map(normalize_name, cells))
    roles = {
        role
        for role in ID_ROLES
        for group in (*NAMES_BY_ROLE[role], {normalize_name(getattr(options, f"{role}_col") or "")})
        if found & group - {""}
    }
    return bool(roles - {"item"} and ("item" in roles or found & names.ANY_LIST))


def is_id_list(table: Table, column: int) -> bool:
    return normalize_name(table.names[column]) in names.ANY_LIST or table.is_list(column)


def resolve_schema(
    table: Table, options: ReadOptions, inherited: Collection[str], is_impression_file: bool
) -> Schema:
    """An `inherited` option is dropped if the table lacks its column."""
    table.ignored_columns = table.find_columns(set(map(normalize_name, options.ignore_cols or ())))
    options = _drop_inapplicable_options(table, options, inherited)

    def find_role(role: str) -> int | None:
        return _find_column(table, options, role, NAMES_BY_ROLE[role])

    columns = {role: find_role(role) for role in ("user", "session", "order")}
    if columns["order"] is options.order_col is None and table.find_columns({"lineitemquantity"}):
        columns["order"] = _find_column(table, options, "order", [{"name"}])  # as in Shopify
    columns |= _find_item_columns(table, options, is_impression_file)
    _validate_id_columns(table, options, columns)
    if "clicked_items" not in columns:
        columns |= {role: find_role(role) for role in (*NUMBER_ROLES, "disliked", "returned")}
        if options.status_col or (columns["order"], columns["quantity"]) != (None, None):
            columns["status"] = find_role("status")
        if options.min_rating is not None and columns["rating"] is None:
            columns["rating"] = table.get_column(options.clicked_col or "rating", "--rating-col")
        columns["clicked"] = find_role("clicked")
        has_rival_events = options.clicked_col and len(table.find_columns(names.EVENT)) > 1
        columns["event"] = (
            None if has_rival_events and not options.event_col else find_role("event")
        )
        if columns["clicked"] == columns["rating"] and not (
            options.min_rating or options.rating_col
        ):
            columns["rating"] = None
        if columns["clicked"] in (columns["event"], columns["rating"]):
            columns["clicked"] = None
    order = *ID_ROLES, "clicked_items", *CATEGORY_ROLES, *NUMBER_ROLES
    schema = Schema({role: n for role in order if (n := columns.get(role)) is not None})
    if options.time_col is None:
        id_columns = [n for role, n in schema.columns.items() if role not in CATEGORY_ROLES]
        schema.time_columns = find_time_columns(table, [*id_columns, *table.ignored_columns])
    elif options.time_col != NONE:
        parts = (
            [options.time_col] if options.time_col in table.names else options.time_col.split(",")
        )
        schema.time_columns = tuple(table.get_column(part, "--time-col") for part in parts[:2])
    _resolve_outcome_source(table, schema, options, inherited, is_impression_file)
    return schema


def _drop_inapplicable_options(
    table: Table, options: ReadOptions, inherited: Collection[str]
) -> ReadOptions:
    absent = {
        field
        for field in COLUMN_FIELDS
        if (name := getattr(options, field) or NONE) != NONE
        and not table.find_columns({normalize_name(name), normalize_name(name.partition(",")[0])})
    }
    rating_name = normalize_name(options.rating_col or options.clicked_col or "rating")
    absent |= set() if table.find_columns(names.RATING | {rating_name}) else {"min_rating"}
    absent |= {"clicked_type"} if "clicked_col" in absent else set()
    return options.without(absent.intersection(inherited))


def _find_column(
    table: Table, options: ReadOptions, role: str, groups: Sequence[Collection[str]]
) -> int | None:
    if (name := getattr(options, f"{role}_col")) is not None:
        return None if name == NONE else table.get_column(name, f"--{role}-col")
    for group in groups:
        found = table.find_columns(group, attributes=role not in ("rating", "event", "status"))
        if len(found) > 1:
            found = [column for column in found if table.get_sample(column)] or found[:1]
        if len(found) > 1:
            raise RecnsError(
                f"{table.source}: {format_values(table.names[column] for column in found)} could "
                f"each be the {role} column. Choose one with --{role}-col."
            )
        if found and _has_expected_type(table, found[0], role):
            return found[0]
    return None


def _has_expected_type(table: Table, column: int, role: str) -> bool:
    """Ratings such as PG-13 and free-text feedback only share a name with their role."""
    if role in NUMBER_ROLES:
        start = r"^\W*\d" if role == "rating" else r"\d"
        cells = table.get_sample(column)
        return not table.is_list(column) and (
            not cells
            or any(re.search(start, cell) for cell in cells)
            or table.has_row(f"regexp_matches(c{column}::VARCHAR, '{start}')")
        )
    if role == "event":
        return not any(cell.count(" ") > 3 for cell in table.get_sample(column))
    return role not in ("session", "order") or not table.is_list(column)


def _find_item_columns(
    table: Table, options: ReadOptions, is_impression_file: bool
) -> dict[str, int | None]:
    """Return the item column, and the list of clicked items if each row lists its impressions."""
    item = _find_column(table, options, "item", NAMES_BY_ROLE["item"])
    lists = table.find_columns(names.IMPRESSION_LIST) or table.find_columns(names.ITEM_LIST)
    if options.item_col is not None:
        lists = [item] if item is not None and is_id_list(table, item) else []
    elif item is not None:  # beside an item column, text in `impressions` is a count
        lists = list(filter(table.is_list, lists))
    if lists and (n := _find_column(table, options, "clicked", [names.CLICKED_LIST])) is not None:
        return {"item": lists[0], "clicked_items": n}
    if item is None:
        group = names.IMPRESSION_LIST if is_impression_file else names.CLICKED_LIST
        item = _find_column(
            table, options, "item", [names.ITEM_LIST | group - {"clicks", "clicked"}]
        )
    return {"item": item}


def _validate_id_columns(table: Table, options: ReadOptions, columns: dict[str, Any]) -> None:
    has_user_name = any(USER_NAME.search(normalize_name(name)) for name in table.names)
    may_be_anonymous = (columns["session"], columns["order"]) != (None, None) and (
        options.user_col == NONE or not has_user_name
    )
    for role in ("item",) if may_be_anonymous else ("user", "item"):
        if columns[role] is None:
            raise RecnsError(
                f"{table.source}: none of the columns {format_values(table.names, 20)} is "
                f"recognized as the {role}. Name it with --{role}-col."
            )
    if columns["item"] == columns["user"]:
        raise RecnsError(f"{table.source}: --user-col and --item-col name the same column.")


def _resolve_outcome_source(
    table: Table, schema: Schema, options: ReadOptions, inherited: Collection[str], is_fixed: bool
) -> None:
    columns = schema.columns
    selected = {
        field
        for field in ("rating_col", "event_col", "min_rating")
        if getattr(options, field) not in (None, NONE)
    }
    if options.clicked_col == NONE and "clicked_col" not in inherited:
        selected.difference_update(inherited)
    is_unlabelled = not columns.keys() & {"clicked", "event", "clicked_items"}
    is_all_positive = options.clicked_col == NONE and not selected
    schema.has_fixed_outcomes = is_all_positive or (is_fixed and is_unlabelled)
    if schema.has_fixed_outcomes and not options.disliked_col:
        columns.pop("disliked", None)
    if is_unlabelled and options.clicked_col is None and not schema.has_fixed_outcomes:
        is_order_export = bool(columns.keys() & {"quantity", "status"})
        if (count := _find_column(table, options, "clicked", [names.COUNT])) is not None:
            columns["clicked"] = count
        elif not selected and (event := _scan_unused(table, schema, is_order_export)) is not None:
            columns |= {} if options.event_col else {"event": event}
    if (clicked := columns.get("clicked")) is not None:
        name = normalize_name(table.names[clicked])
        is_count = name in {*names.COUNT, *names.QUANTITY} or COUNT_NAME.search(name)
        is_count = is_count or re.search("count$|quantity|qty|units", name)
        schema.is_count = (
            options.clicked_type == "count" if options.clicked_type else bool(is_count)
        )


def _scan_unused(table: Table, schema: Schema, is_order_export: bool) -> int | None:
    """Refuse an unused column that may mark non-positives. Return one that holds event types."""
    item = schema.columns["item"]
    has_item = f"{table.select_text(item)} IS NOT NULL"
    click_times = [n for n in schema.time_columns if "click" in table.names[n].lower()]
    unused = [*click_times, *schema.get_unused_columns(table)]
    unused = [column for column in unused if column not in table.ignored_columns]
    generic = table.find_columns(names.GENERIC_TYPE, attributes=False)
    if is_order_export:  # its yes/no columns describe the order
        unused = [column for column in unused if column in generic]
    heads = {n: {normalize_value(row[n]) for row in table.first_rows} for n in unused}
    scanned = [n for n in unused if len(heads[n]) < MAX_CATEGORIES and not table.is_list(n)]
    scanned = [n for n in scanned if not all(re.match(r"\d.", value) for value in heads[n])]
    categories = dict(zip(scanned, table.get_categories(scanned, has_item), strict=True))
    event = None
    for column in unused:
        name, text = table.names[column], table.select_text(column)
        values = set(map(normalize_value, categories.get(column, ()))) - {normalize_value(name)}
        if len(values) >= MAX_CATEGORIES - 1:  # a title or a tag may be any word
            values &= heads[column] & (labels.CLICKS | labels.IMPRESSIONS)
        outcomes, is_zero = set(map(infer_outcome, values)), f"try_cast({text} AS DOUBLE) = 0"
        if column in generic and outcomes and outcomes <= {POSITIVE, RETURN}:
            event = column
        elif "click" in name.lower() and table.has_row(
            f"({text} IS NULL OR {is_zero}) AND {has_item}"
        ):
            _reject_label_column(table, schema, name, "is empty or 0 in some rows")
        elif is_id_list(table, item) and table.is_list(column):
            _reject_label_column(table, schema, name, "holds lists too")
        elif _are_mixed_labels(values):
            _reject_label_column(table, schema, name, f"holds {format_values(sorted(values))}")
        elif COUNT_NAME.search(normalize_name(name)) and table.has_row(f"{is_zero} AND {has_item}"):
            _reject_label_column(table, schema, name, "is 0 in some rows")
    return event


def _reject_label_column(table: Table, schema: Schema, name: str, evidence: str) -> None:
    rating = schema.columns.get("rating")
    alternative = "" if rating is None else f" Or use only --rating-col {table.names[rating]!r}."
    raise RecnsError(
        f"{table.source} has no click column, but {name!r} {evidence}. Pass --clicked-col {name!r} "
        f"if it marks positives, or --clicked-col none if every row is positive.{alternative}"
    )


def _are_mixed_labels(values: set[str]) -> bool:
    """Whether `values` imply that some rows are not positive."""
    if any(matches_keywords(value, NEGATIVE_WORDS) for value in values):
        return True
    is_positive = all(infer_outcome(value) == POSITIVE for value in values)
    if any(matches_keywords(value, labels.CLICKS) for value in values):
        return not is_positive or any(matches_keywords(value, labels.VIEWS) for value in values)
    others = values - {"", "-1", "up", "down", "positive", "negative"}
    is_mixed = len(values) > 1 and not is_positive and not values <= names.NO | {""}
    return is_mixed and None not in map(infer_outcome, others)
