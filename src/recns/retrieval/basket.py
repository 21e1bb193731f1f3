"""Retrieval for completing a basket: co-occurrence within orders."""

from typing import ClassVar

import numpy as np

from recns.config.inference import BASKET
from recns.data.events import Events
from recns.data.ids import Vocabulary
from recns.data.returns import get_purchase_mask
from recns.data.timeline import Timeline
from recns.kernels import Floats, Ints, Mask
from recns.kernels.ragged import RaggedArray
from recns.retrieval.base import Features
from recns.retrieval.groups import GroupRetriever, Neighborhoods, transform_probabilities
from recns.retrieval.query import Query

WINDOW, MAX_SEEDS = 120, 8
CHANNELS = "together", "together_short_term", "similar_orders"


class BasketRetriever(GroupRetriever):
    """Features are the mean, the maximum and the mean root of P(item | basket item)."""

    feature_groups: ClassVar = {
        "related": ("log", "root"),
        "demand": ("count",),
        "request": ("seed_count", "size"),
    }
    request_types = (BASKET,)
    explanation = "often bought with {}"
    gap_weights = np.ones((2 * WINDOW + 1, 1), np.float32)

    @classmethod
    def get_groups(cls, events: Events) -> tuple[Mask, Ints, Vocabulary]:
        return get_purchase_mask(events), events.get_column("orders"), events.order_ids

    @classmethod
    def get_max_gap(cls, timeline: Timeline) -> float:
        return 0

    @classmethod
    def find_continuations(cls, gaps: Floats) -> Mask:
        return gaps >= 0

    def get_seeds(self, query: Query) -> RaggedArray:
        """Return the items that were added to each basket last."""
        baskets = query.baskets or RaggedArray.empty(len(query.histories))
        return baskets.filter(
            baskets.lengths.repeat(baskets.lengths) - baskets.positions <= MAX_SEEDS
        )

    def get_seed_weights(self, seeds: RaggedArray) -> Floats:
        return (1 / seeds.lengths.repeat(seeds.lengths)).astype(np.float32)

    def compute_features(
        self, query: Query, encoding: Neighborhoods, items: RaggedArray
    ) -> Features:
        seeds, sizes = (
            encoding.seeds,
            encoding.seeds.lengths.clip(min=1).repeat(items.lengths).astype("f"),
        )
        one_hot = np.eye(seeds.lengths.max(initial=1), dtype=np.float32)[seeds.positions]
        by_seed = encoding.graph.sum_weights(encoding.rows, one_hot, items, query.item_count)
        probabilities = dict(zip(CHANNELS, by_seed.sum(axis=1) / sizes, strict=True))
        probabilities["maximum"] = by_seed[0].max(axis=0)
        probabilities["agreement"] = (np.sqrt(by_seed[0]).sum(axis=0) / sizes) ** 2
        features = super().compute_features(query, encoding, items) | {"size": np.log(sizes)}
        return features | transform_probabilities(probabilities)
