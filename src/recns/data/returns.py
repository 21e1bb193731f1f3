"""Purchases, and the returns that cancel them."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from recns.data.events import RETURN, Events
from recns.data.ids import UNKNOWN
from recns.kernels import Mask

PURCHASE_WORDS = "purchas", "buy", "bought", "order", "transaction", "checkout", "sale", "paid"


def get_purchase_mask(events: Events) -> Mask:
    """Return the positives with an order id or a purchase event type. Without types, all count."""
    if events.event_types is None:
        has_orders = events.orders is not None and events.sessions is not None
        return events.clicked & (events.orders != UNKNOWN) if has_orders else events.clicked
    names = events.event_type_names.strings
    is_purchase = [any(word in name.lower() for word in PURCHASE_WORDS) for name in names]
    mask = np.array([*is_purchase, not any(is_purchase)])[events.event_types]
    return events.clicked & (mask if events.orders is None else mask | (events.orders != UNKNOWN))


def apply_returns(events: Events) -> Events:
    """Drop the returns, and subtract each from its user's latest earlier purchases of the item.

    A purchase with nothing left is dropped. If either quantity is missing, all of it is returned.
    """
    if not (is_return := events.outcomes == RETURN).any():
        return events
    pairs = events.users.astype(np.int64) * len(events.item_ids) + events.items
    is_relevant = np.isin(pairs, pairs[is_return]) & (events.users != UNKNOWN)
    rows = np.flatnonzero(is_relevant & (is_return | get_purchase_mask(events)))
    timestamps = np.zeros(len(rows)) if events.timestamps is None else events.timestamps[rows]
    quantities = events.get_column("quantities").copy()
    is_kept, purchases = ~is_return, defaultdict[int, list[int]](list)
    for row in rows[np.lexsort((is_return[rows], timestamps))].tolist():
        stack, returned = purchases[pairs[row]], quantities[row]
        if not is_return[row]:
            stack.append(row)
        while is_return[row] and stack:
            if quantities[stack[-1]] > returned:
                quantities[stack[-1]] -= returned
                break
            returned -= quantities[stack[-1]]
            is_kept[stack.pop()] = False
            if not returned > 0:
                break
    changed = events if events.quantities is None else replace(events, quantities=quantities)
    return changed.select(is_kept)
