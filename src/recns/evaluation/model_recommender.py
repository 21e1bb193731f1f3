"""Adapts a model to the `Recommender` protocol, to score the lists that users get."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from recns.data.events import Events
from recns.evaluation.held_out import HeldOut
from recns.kernels import Floats, Ints, Mask
from recns.kernels.ragged import RaggedArray, build_pair_matrix
from recns.model.request import Request
from recns.model.state import ModelState
from recns.retrieval.query import Query


@dataclass(frozen=True)
class ModelRecommender:
    state: ModelState
    request: Request = field(default_factory=Request)

    @cached_property
    def allowed_items(self) -> Mask:
        return self.request.get_allowed_items(self.state)

    @property
    def similarity_embeddings(self) -> Floats:
        return self.state.pipeline.similarity_embeddings

    def recommend(self, users: Ints, k: int) -> Ints:
        state, request = self.state, replace(self.request, k=k)
        query = request.to_query(state, Query(state.histories.take(users)), self.allowed_items)
        return state.pipeline.recommend(query)[0]

    def score_items(self, users: Ints, items: RaggedArray) -> Floats:
        query = Query(self.state.histories.take(users))
        return self.state.pipeline.score(query, items, is_exposed=True)


def build_held_out(state: ModelState, test: Events, repeats: bool | None = None) -> HeldOut:
    """Keep all of the test's positives, or only the `repeats`, or only those new to their user."""
    events = state.histories.events
    ids, mask = (events.user_ids, events.item_ids), events.clicked
    known = build_pair_matrix(events.users[mask], events.items[mask], (len(ids[0]), len(ids[1])))
    return HeldOut.from_vocabularies(test, *ids, state.catalogue, known, repeats)
