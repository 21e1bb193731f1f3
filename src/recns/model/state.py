"""Everything that a trained model holds, which is what its file stores."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from recns.config.inference import DEFAULT_DIVERSITY, Exclude, RequestType
from recns.config.settings import RANKER_SETTINGS, Settings
from recns.config.summary import Summary
from recns.data.column_names import AVAILABLE_COLUMN
from recns.data.events import ANONYMOUS_USER, Events
from recns.data.histories import UserHistories
from recns.data.id_matching import are_ids_reformatted
from recns.data.item_table import ItemTable
from recns.data.timeline import Timeline
from recns.data.visitors import SESSION_PREFIX, get_group_owners, resolve_visitors
from recns.errors import RecnsError, format_values
from recns.kernels import Ints, Mask
from recns.model.provenance import Provenance
from recns.ranking.baselines import DOT_PRODUCT_RANKER
from recns.ranking.pipeline import Pipeline
from recns.ranking.ranker import RankerHeads
from recns.retrieval.embedding import DotProductRetriever
from recns.retrieval.popularity import UserCountRetriever
from recns.retrieval.registry import Retrievers, update_item_data
from recns.retrieval.training_data import TrainingData

MIN_CONFIRMATIONS = 3
MIN_VISITORS_TO_CONFIRM = 500
"""In a log with fewer visitors, real items would stay unconfirmed."""


@dataclass(frozen=True, eq=False)
class ModelState:
    events: Events
    """Sorted by user."""
    timeline: Timeline
    items: ItemTable
    """With a row for each of the events' item ids."""
    pipeline: Pipeline
    allows_repeats: bool
    """Whether users are recommended their own items by default."""
    settings: Settings
    summary: Summary
    tombstones: dict[str, float] = field(default_factory=dict)
    """When each deleted user was deleted, by the hash of their id."""
    cursors: dict[str, tuple[int, float]] = field(default_factory=dict)
    """By event store id, the last position that was trained on, and what now was then."""
    provenance: Provenance = field(default_factory=Provenance)

    @cached_property
    def visitor_events(self) -> Events:
        return resolve_visitors(self.events)

    @cached_property
    def histories(self) -> UserHistories:
        """Those of the users, and then of the anonymous sessions and orders."""
        return UserHistories.from_events(
            self.visitor_events, self.timeline, len(self.events.user_ids)
        )

    @property
    def current_timeline(self) -> Timeline:
        return self.timeline

    def get_histories_by_id(self, visitor_ids: NDArray[np.object_]) -> UserHistories:
        return self.histories.take(self.histories.events.user_ids.get_indices(visitor_ids))

    def get_session_visitor(self, session_id: str) -> str:
        """Return the id of the user that a session is joined to, or else its own as a visitor."""
        owner = self._session_owners[self.events.session_ids.get_indices([session_id])[0]]
        return SESSION_PREFIX + session_id if owner < 0 else self.events.user_ids.strings[owner]

    @cached_property
    def _session_owners(self) -> Ints:
        events = self.events
        if events.sessions is None:
            return np.array([ANONYMOUS_USER])
        return get_group_owners(events, events.sessions, len(events.session_ids))

    @cached_property
    def has_embedding(self) -> Mask:
        """The items with a positive in some history."""
        events = self.histories.events
        return np.bincount(events.items[events.clicked], minlength=len(events.item_ids)) > 0

    @cached_property
    def catalogue(self) -> Mask:
        """The items that can be scored."""
        if not self.settings.second_stage:
            return self.has_embedding
        return (self.pipeline.popularity.counts > 0) | self.items.has_metadata

    @cached_property
    def is_recommendable(self) -> Mask:
        return self.catalogue & self.items.available & ~self.is_unconfirmed

    @cached_property
    def is_unconfirmed(self) -> Mask:
        """New ids that no table describes and few visitors have chosen, which anyone can invent."""
        popularity = self.pipeline.popularity
        if self.timeline.kind != "clock" or len(self.histories) < MIN_VISITORS_TO_CONFIRM:
            return np.zeros(len(self.items), bool)
        is_rare = popularity.user_counts < MIN_CONFIRMATIONS
        return is_rare & (popularity.ages[0] < 1) & ~self.items.has_metadata

    @property
    def default_diversity(self) -> float:
        """Only the lists of a trained ranker are diversified by default."""
        is_trained = self.settings.second_stage and "legacy" not in self.pipeline.retrievers
        return DEFAULT_DIVERSITY if is_trained and not self.settings.rule else 0

    def resolve_exclude(self, exclude: Exclude, request_type: RequestType) -> Exclude:
        head = self.pipeline.request_heads.get(request_type)
        allows_repeats = head.allows_repeats if head else self.allows_repeats
        return "clicked" if exclude == "auto" and not allows_repeats else exclude

    def has_head(self, request_type: RequestType) -> bool:
        return request_type in self.pipeline.request_heads and self.pipeline.can_answer(
            request_type
        )

    def with_items(self, table: ItemTable, force: bool = False) -> "ModelState":
        """Return the state with items added or changed, without training."""
        items = self.items.upsert(table)
        are_all_new = len(table) >= 5 and len(items) == len(self.items) + len(table)
        if not force and are_all_new and are_ids_reformatted(table.ids, self.items.ids):
            raise RecnsError(
                f"The table's ids, such as {format_values(table.ids.strings[:2])}, look like the "
                f"model's, such as {format_values(self.items.ids.strings[:2])}, renamed. "
                "Check the id column."
            )
        state = replace(self, events=replace(self.events, item_ids=items.ids), items=items)
        if items.ids is self.items.ids and set(table.columns) <= {AVAILABLE_COLUMN}:
            return state
        data = TrainingData(state.histories.events, replace(state.histories), items)
        retrievers = update_item_data(self.pipeline.retrievers, data, self.settings)
        return state.with_retrievers(retrievers)

    def with_provenance(self, **changes: object) -> "ModelState":
        return replace(self, provenance=self.provenance.model_copy(update=changes))

    def with_retrievers(self, retrievers: Retrievers) -> "ModelState":
        return replace(self, pipeline=replace(self.pipeline, retrievers=retrievers))

    def vectors_only(self) -> "ModelState":
        embeddings, popularity = self.pipeline.embeddings, self.pipeline.popularity
        retrievers: Retrievers = {
            "dot product": DotProductRetriever.from_arrays(
                embeddings.to_arrays(), embeddings.parameters
            ),
            "user count": UserCountRetriever.from_arrays(popularity.to_arrays(), {}),
        }
        pipeline = Pipeline(retrievers, RankerHeads.from_ranker(DOT_PRODUCT_RANKER))
        settings = self.settings.with_overrides({"second_stage": False, **RANKER_SETTINGS})
        return replace(self, pipeline=pipeline, allows_repeats=False, settings=settings)
