"""Held-out events, matched to a model's users and items by raw id."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from recns.data.events import Events
from recns.data.ids import UNKNOWN, Vocabulary
from recns.data.interactions import InteractionMatrix
from recns.data.visitors import resolve_visitors
from recns.kernels import Ints, Mask
from recns.kernels.ragged import RaggedArray, build_pair_matrix, find_entries


class HeldOutPairs(NamedTuple):
    matrix: csr_array
    """Held-out users x the model's items."""
    totals: Ints
    """The pair count of each user, including items outside the catalogue."""

    def take(self, rows: Ints) -> "HeldOutPairs":
        return HeldOutPairs(self.matrix[rows], self.totals[rows])


@dataclass(frozen=True)
class HeldOut:
    """One row for each visitor with a held-out positive that no held-out return cancels."""

    user_ids: Vocabulary
    """An anonymous visitor is named "session ID" or "order ID"."""
    users: Ints
    """The model's user index for each row, or UNKNOWN."""
    clicks: HeldOutPairs
    impressions: HeldOutPairs
    counts: dict[str, int]

    @classmethod
    def from_events(cls, events: Events, train: InteractionMatrix) -> Self:
        """Match `events` to an embedding-only model, which never recommends repeats."""
        vocabularies, all_items = (train.user_ids, train.catalogue), np.ones(train.n_items, bool)
        return cls.from_vocabularies(events, *vocabularies, all_items, train.clicks, False)

    @classmethod
    def from_vocabularies(
        cls,
        events: Events,
        user_ids: Vocabulary,
        item_ids: Vocabulary,
        catalogue_mask: Mask,
        train_positives: csr_array,
        repeats: bool | None,
    ) -> Self:
        """`repeats` selects the pairs in `train_positives` (True), the others (False), or all."""
        test = InteractionMatrix.from_events(resolve_visitors(events))
        users = user_ids.get_indices(test.user_ids.strings)
        items = item_ids.get_indices(test.item_ids.strings)
        items[~catalogue_mask[items]] = UNKNOWN

        def match_pairs(matrix: csr_array) -> tuple[HeldOutPairs, int]:
            rows, columns = RaggedArray.from_csr(matrix).row_indices, items[matrix.indices]
            is_repeat = (users[rows] != UNKNOWN) & (columns != UNKNOWN)
            entries = find_entries(train_positives, users[rows][is_repeat], columns[is_repeat])
            is_repeat[is_repeat] = entries >= 0
            is_scored = np.ones(len(rows), bool) if repeats is None else is_repeat == repeats
            is_known, shape = is_scored & (columns != UNKNOWN), (test.n_users, len(item_ids))
            known_pairs = build_pair_matrix(rows[is_known], columns[is_known], shape)
            totals = np.bincount(rows[is_scored], minlength=test.n_users)
            return HeldOutPairs(known_pairs, totals), int(is_repeat.sum())

        clicks, repeat_count = match_pairs(test.clicks)
        rows = np.flatnonzero(clicks.totals)
        counts = {
            "users": len(rows),
            "clicks": int(clicks.totals.sum()),
            "unknown_users": int((users[rows] == UNKNOWN).sum()),
            "unknown_items": int((items[: test.n_items] == UNKNOWN).sum()),
            "clicks_on_unknown_items": int(clicks.totals.sum()) - clicks.matrix.nnz,
            "repeated_clicks": repeat_count,
        }
        names = (name.removeprefix("\0") for name in test.user_ids.strings)
        visitor_ids = Vocabulary.from_strings(names, events.user_ids.is_integer)
        return cls(visitor_ids, users, clicks, match_pairs(test.exposures)[0], counts).take(rows)

    def __len__(self) -> int:
        return len(self.users)

    def take(self, rows: Ints) -> Self:
        """Select users. `counts` still describes all of them."""
        pairs = self.clicks.take(rows), self.impressions.take(rows)
        return type(self)(self.user_ids[rows], self.users[rows], *pairs, self.counts)

    def sample(self, max_users: int) -> Self:
        """Select a deterministic sample of users."""
        return self.take(np.sort(np.random.default_rng(0).permutation(len(self))[:max_users]))

    def select_auc_users(self) -> Self:
        """Drop unknown items, and select the known users with a positive and an impression."""
        clicks, impressions = (
            HeldOutPairs(matrix, np.diff(matrix.indptr))
            for matrix in (self.clicks.matrix, self.impressions.matrix)
        )
        is_scored = (clicks.totals > 0) & (impressions.totals > 0) & (self.users != UNKNOWN)
        return replace(self, clicks=clicks, impressions=impressions).take(np.flatnonzero(is_scored))
