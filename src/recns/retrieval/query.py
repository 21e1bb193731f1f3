"""A batch of requests of one type, in indices."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from recns.config.inference import NEXT_CLICK, NEXT_VISIT, Exclude, RequestType
from recns.data.histories import UserHistories
from recns.kernels import Ints, Mask
from recns.kernels.ragged import RaggedArray
from recns.kernels.top_k import TopKFilter

MIN_DEPTH = 50
"""A retriever returns about max(MIN_DEPTH, 2.5 k) candidates for a next visit, and else half."""
DIVERSITY_POOL = 40
"""How many items beyond the top k are considered for diversity."""


@dataclass(frozen=True, eq=False)
class Query:
    """`allowed_items`, `exclude`, `k` and `diversity` describe lists, and change no score."""

    histories: UserHistories
    allowed_items: Mask = field(default_factory=lambda: np.empty(0, bool))
    exclude: Exclude = "auto"
    """Here "auto" leaves out only the item that a session is on."""
    k: int = 0
    diversity: float = 0
    request_type: RequestType = NEXT_VISIT
    baskets: RaggedArray | None = None
    listed: RaggedArray | None = None
    """The items of the earlier parts of each list."""

    @classmethod
    def from_baskets(
        cls, histories: UserHistories, baskets: RaggedArray, request_type: RequestType
    ) -> "Query":
        """A basket's items also end the history, so that every retriever sees them."""
        return cls(histories.append_baskets(baskets), request_type=request_type, baskets=baskets)

    @property
    def item_count(self) -> int:
        return self.histories.item_count

    def take(self, rows: Ints) -> "Query":
        baskets, listed = (lists and lists.take(rows)[0] for lists in (self.baskets, self.listed))
        return replace(self, histories=self.histories.take(rows), baskets=baskets, listed=listed)

    @cached_property
    def excluded_items(self) -> RaggedArray:
        """Each user's dislikes and basket, and the items that `exclude` names."""
        histories, parts = self.histories, [self.baskets, self.listed]
        if self.exclude in ("clicked", "shown"):
            parts.append(histories.positives.items)
        if self.exclude == "shown":
            parts.append(histories.impressions.items)
        if self.exclude == "auto" and self.request_type == NEXT_CLICK:
            parts.append(histories.positives.truncate(1).items)
        excluded = histories.dislikes.items
        for part in filter(None, parts):
            excluded = part.concatenate_rows(excluded)
        return excluded

    @property
    def result_filter(self) -> TopKFilter:
        """Selects the items from which the final list is made."""
        k = max(self.k, 20) + DIVERSITY_POOL if self.diversity else self.k
        return TopKFilter(self.allowed_items, self.excluded_items, k)

    def get_candidate_filter(self, depth_factor: float) -> TopKFilter:
        depth = max(MIN_DEPTH, -(-5 * self.k // 2)) * depth_factor
        depth = int(depth if self.request_type == NEXT_VISIT else depth / 2)
        return TopKFilter(
            self.allowed_items, self.excluded_items, min(depth, len(self.allowed_items))
        )
