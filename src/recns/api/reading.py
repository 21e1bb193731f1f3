"""Reading and inspecting logs."""

import logging
from typing import Any

from recns.config.reading import ItemOptions, ReadOptions
from recns.data.events import Events
from recns.data.ids import Vocabulary
from recns.data.item_table import ItemTable
from recns.kernels.threads import get_thread_count, limit_threads

logger = logging.getLogger(__name__)


def read(source: Any, **options: Any) -> Events:
    """Read a log from a path, a glob, a pandas, Polars or Arrow frame, or a SciPy matrix.

    The options are the command line's, such as `user_col="buyer"`. docs/data.md lists them.
    """
    return read_log(source, ReadOptions.from_mapping(options))


def read_items(source: Any, encoding: str | None = None, **options: Any) -> ItemTable:
    """Read an item table with options, such as `items_id_col="sku"`, to pass as `items`."""
    return to_item_table(source, None, encoding, **options)


def inspect(log: Any, hops: int = 3) -> dict[str, Any]:
    """Return counts, degrees, and the fraction of the catalogue that each region covers."""
    from recns.nn.graph.inspection import inspect_events

    events = to_events(log)
    with limit_threads(get_thread_count()):
        return inspect_events(events, hops)


def read_log(source: Any, options: ReadOptions, defaults: ReadOptions | None = None) -> Events:
    """`defaults` are the read options of the log that `source` continues."""
    from recns.io.event_reader import read_events

    events = read_events(source, options, defaults)
    logger.info("%s", events.origin)
    return events


def to_events(source: Any, defaults: ReadOptions | None = None) -> Events:
    return source if isinstance(source, Events) else read_log(source, ReadOptions(), defaults)


def to_item_table(
    source: Any, known_ids: Vocabulary | None, encoding: str | None = None, **options: Any
) -> ItemTable:
    """The id column is the one that holds most of `known_ids`."""
    if source is None or isinstance(source, ItemTable):
        return source or ItemTable.empty()
    from recns.io import item_reader

    return item_reader.read_items(source, encoding, known_ids, ItemOptions.from_mapping(options))
