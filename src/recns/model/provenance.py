"""What a model has taken from its inputs, so that nothing is applied twice or out of order."""

from pydantic import Field

from recns.config.base import BaseConfig

MIN_SEGMENT_ROWS = 20
"""A shorter log may match part of another by chance, and its fingerprint may reveal its rows."""


class Provenance(BaseConfig):
    cursor_times: dict[str, float] = Field(default={})
    """By event store id, the arrival time of the record at the cursor, which identifies it."""
    item_cursors: dict[str, tuple[int, float]] = Field(default={})
    """By event store id, the position and arrival time up to which item changes are applied."""
    items_written: float = 0
    """The modification time of the latest item table that an update applied."""
    log_fingerprints: list[tuple[int, int]] = Field(default=[])
    """The row count and hash of each learned log whose timestamps cannot identify its rows."""
