"""Events aggregated into sparse matrices of distinct (user, item) pairs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from recns.data.events import ANONYMOUS_USER, Events
from recns.data.ids import Vocabulary
from recns.kernels import Floats, Ints, Mask
from recns.kernels.ragged import build_pair_matrix


@dataclass(frozen=True, eq=False)
class InteractionMatrix:
    """The catalog, which is the items with a positive, comes first in `item_ids`."""

    user_ids: Vocabulary
    item_ids: Vocabulary
    clicks: csr_array
    """The positives, of shape (users, catalog items)."""
    exposures: csr_array
    """The impressions and dislikes that are not positives, of shape (users, all items)."""
    event_item_indices: Ints
    """The index of each of `item_ids` in `Events.item_ids`."""

    @classmethod
    def from_events(cls, events: Events) -> "InteractionMatrix":
        if (events.users == ANONYMOUS_USER).any():
            events = events.select(events.users != ANONYMOUS_USER)
        lacks_positive = np.ones(len(events.item_ids), dtype=bool)
        lacks_positive[events.items[events.clicked]] = False
        order = np.argsort(lacks_positive, kind="stable")
        items = np.argsort(order).astype(np.int32)[events.items]
        shape, positive = (len(events.user_ids), len(events.item_ids)), events.clicked
        clicks = build_pair_matrix(events.users[positive], items[positive], shape)
        exposures = build_pair_matrix(events.users[~positive], items[~positive], shape) > clicks
        clicks.resize(shape[0], int((~lacks_positive).sum()))
        return cls(events.user_ids, events.item_ids[order], clicks, exposures, order)

    @property
    def n_users(self) -> int:
        return self.clicks.shape[0]

    @property
    def n_items(self) -> int:
        """The catalog size."""
        return self.clicks.shape[1]

    @cached_property
    def user_degrees(self) -> Ints:
        return np.diff(self.clicks.indptr)

    @cached_property
    def item_degrees(self) -> Ints:
        return np.bincount(self.clicks.indices, minlength=self.n_items)

    @property
    def has_negatives(self) -> Mask:
        """The users who have a positive, and a catalog item that is not one."""
        return (self.user_degrees > 0) & (self.user_degrees < self.n_items)

    def scatter_item_rows(self, rows: Floats) -> Floats:
        """Reindex rows from catalog order to `Events.item_ids` order, with zeros elsewhere."""
        all_rows = np.zeros((len(self.item_ids), rows.shape[1]), np.float32)
        all_rows[self.event_item_indices[: self.n_items]] = rows
        return all_rows

    def gather_item_rows(self, all_rows: Floats) -> Floats:
        """Invert `scatter_item_rows`. Items past the last of `all_rows` get zeros."""
        indices = self.event_item_indices[: self.n_items]
        rows = all_rows.take(indices, axis=0, mode="clip")
        rows[indices >= len(all_rows)] = 0
        return rows

    @property
    def saturated_user_count(self) -> int:
        return int((self.user_degrees == self.n_items).sum())

    @cached_property
    def impressions(self) -> csr_array:
        """The catalog columns of `exposures`."""
        return self.exposures[:, : self.n_items]

    @cached_property
    def catalogue(self) -> Vocabulary:
        return self.item_ids[: self.n_items]
