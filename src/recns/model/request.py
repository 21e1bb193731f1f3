"""A request in raw ids, and its translation into a query."""

from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np

from recns.config.inference import DEFAULT_EXCLUDE, DEFAULT_K, Exclude
from recns.data.filters import Where, evaluate_filter
from recns.errors import RecnsError, format_values
from recns.kernels import Ints, Mask
from recns.model.state import ModelState
from recns.retrieval.query import Query


@dataclass(frozen=True)
class Request:
    """The arguments of `recommend`, `similar_items`, `rank` or `explain`, from any interface."""

    users: Any = None
    history: Any = None
    items: Any = None
    k: int = DEFAULT_K
    allow: Any = None
    deny: Any = None
    where: Where | None = None
    exclude: Exclude = DEFAULT_EXCLUDE
    variety: float | None = None
    basket: Any = None
    session_id: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.k, int | np.integer) or self.k < 1:
            raise RecnsError(f"k must be a whole number from 1, not {self.k!r}.")
        if (exclude := self.exclude) not in (modes := get_args(Exclude)):
            raise RecnsError(f"exclude must be one of {format_values(modes)}, not {exclude!r}.")
        is_number = isinstance(self.variety, int | float | np.floating)
        if self.variety is not None and not (is_number and 0 <= self.variety <= 1):
            raise RecnsError(f"variety must lie from 0 to 1, not {self.variety!r}.")

    def get_allowed_items(self, state: ModelState, own_items: Ints | None = None) -> Mask:
        """One visitor's `own_items` need no confirmation by others."""
        allowed = state.is_recommendable
        if own_items is not None and state.is_unconfirmed[own_items].any():
            allowed = allowed.copy()
            allowed[own_items] = state.catalogue[own_items] & state.items.available[own_items]
        if self.where is not None:
            allowed = allowed & evaluate_filter(state.items, self.where)
        for name, ids in (("allow", self.allow), ("deny", self.deny)):
            if ids is not None:
                is_listed = np.zeros(len(allowed), bool)
                is_listed[state.items.ids.get_known_indices(ids, f"the {name} list")] = True
                allowed = allowed & (is_listed if name == "allow" else ~is_listed)
        return allowed

    def to_query(self, state: ModelState, context: Query, allowed: Mask) -> Query:
        """Add the list's length and filters to a query that has histories, baskets and a type."""
        return replace(
            context,
            allowed_items=allowed,
            exclude=state.resolve_exclude(self.exclude, context.request_type),
            k=min(int(self.k), len(allowed)),
            diversity=state.default_diversity if self.variety is None else self.variety,
        )
