"""Statistics of an interaction log: counts, degrees and region sizes."""

from typing import Any

import numpy as np

from recns.data.events import RETURN, Events
from recns.data.interactions import InteractionMatrix
from recns.data.visitors import count_users, resolve_visitors
from recns.errors import RecnsError
from recns.kernels import Floats, Ints
from recns.kernels.ragged import build_bipartite_lists
from recns.nn.graph.regions import REGIONS, count_region_items, get_hop_range

USER_SAMPLE_SIZE = 1024


def inspect_events(events: Events, hops: int) -> dict[str, Any]:
    if hops not in (3, 5, 7):
        raise RecnsError(f"hops must be 3, 5 or 7, not {hops}.")
    visitor_events = resolve_visitors(events)
    feedback = InteractionMatrix.from_events(visitor_events)
    user_count = count_users(visitor_events)
    users = np.flatnonzero(feedback.user_degrees)
    sample = np.random.default_rng(0).permutation(users)[:USER_SAMPLE_SIZE]
    graph, regions = build_bipartite_lists(feedback.clicks), {}
    for region in REGIONS:
        sizes = count_region_items(graph, get_hop_range(region, hops), sample)
        regions[region] = _compute_quantiles(sizes / max(1, feedback.n_items))
    return {
        "rows": len(events),
        "users": user_count,
        "anonymous_visitors": feedback.n_users - user_count,
        "items": len(feedback.item_ids),
        "clicks": feedback.clicks.nnz,
        "exposures": feedback.exposures.nnz,
        "returns": int((events.outcomes == RETURN).sum()),
        "catalogue": feedback.n_items,
        "users_without_clicks": int((feedback.user_degrees[:user_count] == 0).sum()),
        "has_times": events.timestamps is not None,
        "clicks_per_user": _compute_quantiles(feedback.user_degrees[users]),
        "clicks_per_item": _compute_quantiles(feedback.item_degrees),
        "hops": hops,
        "sampled_users": len(sample),
        "regions": regions,
    }


def _compute_quantiles(values: Ints | Floats) -> dict[str, float]:
    quantiles = np.quantile(values if len(values) else [0], [0, 0.1, 0.5, 0.9, 1], method="nearest")
    return dict(zip(("min", "p10", "median", "p90", "max"), quantiles.tolist(), strict=True))
