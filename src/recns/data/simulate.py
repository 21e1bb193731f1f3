"""A synthetic shop log for the demo and the tests."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from recns.config.splits import DAY
from recns.data.events import ANONYMOUS_USER, POSITIVE, Events
from recns.data.ids import Vocabulary
from recns.errors import RecnsError
from recns.kernels import Floats, Ints, Mask

if TYPE_CHECKING:
    import pandas as pd

AISLES = {
    "coffee": "grinder kettle press dripper scale mug",
    "hiking": "boots pack poles jacket map compass",
    "baking": "tin whisk sieve apron rack timer",
    "garden": "trowel hose shears gloves planter rake",
    "cycling": "helmet pump lock lamp saddle bell",
    "painting": "easel brush palette canvas smock pad",
    "camping": "tent stove lantern mat hammock cooler",
    "yoga": "mat block strap bolster towel wheel",
}
"""The first and second product of an aisle are accessories of each other, and so on in pairs."""
PRODUCTS_PER_AISLE = 6
STYLES = "basic", "classic", "compact", "deluxe", "eco", "pro", "travel", "vintage"
CONSUMABLES = "dripper", "gloves", "canvas", "pad", "towel", "map"
"""The products that users buy repeatedly."""
SLATE_SIZE = 6
START_TIMESTAMP = 1_767_225_600
"""2026-01-01 00:00 UTC."""
ANONYMOUS_FRACTION = 0.08
"""With sessions, the fraction of the shoppers who have no user id."""
MAX_EXTRA_VIEWS, VIEW_PROBABILITY, VIEW_SECONDS = 3, 0.5, 60
ORDER_PROBABILITIES = 0.35, 0.8, 0.3
"""Of an order in a session with a click, and given an order, of its accessory and a third item."""


def simulate_shop(
    shoppers: int = 2000,
    visits: int = 10,
    seed: int = 0,
    days: int | None = None,
    *,
    sessions: bool = False,
) -> Events:
    """Simulate users who each prefer two aisles and one style, and see one slate per visit.

    Exposure is biased towards promoted items and a user's preferred aisles, chiefly the first, so
    an impression is closer to the user's preferences than a random item is.

    With `days`, timestamps are a shared clock: users join over time, some items trend for a week
    or two, and consumables are bought again. Otherwise timestamps only order each user's events.

    With `sessions`, each visit has a session id, a click leads to views of related items, and some
    visits end in an order of an item and its accessory. Some sessions are anonymous.
    """
    if sessions and days is None:
        raise RecnsError("sessions=True needs a shared clock. Pass days, such as days=60.")
    rng = np.random.default_rng(seed)
    names, aisles, styles, products = (
        np.array(column) for column in zip(*_list_products(), strict=True)
    )
    quality, promotion = rng.normal(0, 0.6, len(names)), rng.normal(0, 0.8, len(names))
    in_first_aisle, in_second_aisle = (
        np.array(list(AISLES))[rng.integers(len(AISLES), size=(shoppers, 1))] == aisles
        for _ in range(2)
    )
    in_style = np.array(STYLES)[rng.integers(len(STYLES), size=(shoppers, 1))] == styles
    click_logits = -3.5 + 3 * (in_first_aisle | in_second_aisle) + 2.5 * in_style + quality
    exposure_logits = promotion + 2.5 * in_first_aisle + 1.5 * in_second_aisle + in_style
    users = np.repeat(np.arange(shoppers, dtype=np.int32), visits * SLATE_SIZE)
    if days is None:
        items = np.hstack([_sample_slates(exposure_logits, rng) for _ in range(visits)]).ravel()
        clicked = rng.logistic(size=len(items)) < click_logits[users, items]
        times = np.tile(np.arange(visits * SLATE_SIZE, dtype=float), shoppers)
    else:
        is_consumable = np.isin(products, CONSUMABLES)
        items, clicked, times = _simulate_visits(
            click_logits, exposure_logits, is_consumable, visits, days, rng
        )
    user_ids = Vocabulary.from_strings(f"shopper-{user + 1}" for user in range(shoppers))
    item_ids = Vocabulary.from_strings(map(str, names))
    events = Events(user_ids, item_ids, users, items, clicked.astype(np.int8), times)
    if sessions:
        events = _add_sessions(events, rng)
        times = events.get_column("timestamps")
    return events.select_compact(times < START_TIMESTAMP + (days or 0) * DAY, "A simulated shop.")


def simulate_products() -> "pd.DataFrame":
    """Return the shop's item table: item_id, title, aisle, style and price."""
    import pandas as pd

    table = pd.DataFrame(_list_products(), columns=["item_id", "aisle", "style", "product"])
    titles = table["style"].str.title() + " " + table["aisle"] + " " + table.pop("product")
    prices = np.random.default_rng(0).lognormal(3, 0.7, len(table)).round() - 0.01
    return table.assign(title=titles, price=prices)[["item_id", "title", "aisle", "style", "price"]]


def _list_products() -> list[tuple[str, str, str, str]]:
    return [
        (f"{style}-{aisle}-{product}", aisle, style, product)
        for aisle, products in AISLES.items()
        for product in products.split()
        for style in STYLES
    ]


def _sample_slates(exposure_logits: Floats, rng: np.random.Generator) -> Ints:
    order = np.argsort(-exposure_logits - rng.gumbel(size=exposure_logits.shape), axis=1)
    return order[:, :SLATE_SIZE].astype(np.int32)


def _simulate_visits(
    click_logits: Floats,
    exposure_logits: Floats,
    is_consumable: Mask,
    visits: int,
    days: int,
    rng: np.random.Generator,
) -> tuple[Ints, Mask, Floats]:
    """Return (items, clicked, times), ordered by user. Some events fall after `days`."""
    shoppers, item_count = click_logits.shape
    join_days = rng.uniform(-0.5, 1, (shoppers, 1)).clip(min=0) * days
    visit_days = join_days + rng.gamma(2, days / visits / 2, (shoppers, visits)).cumsum(axis=1)
    peak_days = np.where(rng.random(item_count) < 0.1, rng.uniform(0, days, item_count), -np.inf)
    owned, users = np.zeros(click_logits.shape), np.arange(shoppers)[:, None]
    slates, clicks = [], []
    for visit_day in visit_days.T:
        trend = 4 * np.exp(-(((visit_day[:, None] - peak_days) / 6) ** 2))
        boost = trend + owned * np.where(is_consumable, 3, -3)
        slates.append(slate := _sample_slates(exposure_logits + boost, rng))
        clicks.append(rng.logistic(size=slate.shape) < (click_logits + boost)[users, slate])
        owned[users, slate] = np.maximum(owned[users, slate], clicks[-1])
    times = (START_TIMESTAMP + visit_days * DAY).round()[:, :, None] + np.arange(SLATE_SIZE)
    return np.hstack(slates).ravel(), np.hstack(clicks).ravel(), times.ravel()


def _add_sessions(slates: Events, rng: np.random.Generator) -> Events:
    """Make each slate a session, which continues from its last click with views and an order."""
    count = len(slates) // SLATE_SIZE
    clicked, session_indices = slates.clicked.reshape(count, -1), np.arange(count, dtype=np.int32)
    last_clicks = (session_indices + 1) * SLATE_SIZE - 1 - clicked[:, ::-1].argmax(axis=1)
    is_anonymous = rng.random(len(slates.user_ids)) < ANONYMOUS_FRACTION
    delays = np.tile(np.arange(SLATE_SIZE) * (VIEW_SECONDS - 1), count)
    slates = replace(
        slates,
        users=np.where(is_anonymous[slates.users], np.int32(ANONYMOUS_USER), slates.users),
        timestamps=slates.get_column("timestamps") + delays,
        sessions=session_indices.repeat(SLATE_SIZE),
        session_ids=Vocabulary.from_strings(f"session-{index + 1}" for index in range(count)),
        order_ids=Vocabulary.from_strings(f"order-{index + 1}" for index in range(count)),
    )
    events, latest = slates, slates.select(last_clicks)
    slate_ends = slates.get_column("timestamps")[SLATE_SIZE - 1 :: SLATE_SIZE]
    items, is_active = latest.items, clicked.any(axis=1)

    def create_positives(mask: Mask, items: Ints, step: int, orders: Ints | None = None) -> Events:
        times, outcomes = slate_ends + step * VIEW_SECONDS, np.full(count, POSITIVE, np.int8)
        rows = replace(latest, items=items, outcomes=outcomes, timestamps=times, orders=orders)
        return rows.select(mask)

    for step in range(1, MAX_EXTRA_VIEWS + 1):
        is_active &= rng.random(count) < VIEW_PROBABILITY
        shift = rng.choice([2, 3, 4], count, p=[0.6, 0.25, 0.15])
        items = np.where(is_active, _shift_items(items, shift, shift), items)
        events = events.concatenate(create_positives(is_active, items, step))

    is_ordered = rng.random((3, count)) < np.array(ORDER_PROBABILITIES)[:, None]
    is_ordered &= is_ordered[0] & clicked.any(axis=1)
    to_accessory = 1 - 2 * (items // len(STYLES) % 2)
    accessories = _shift_items(items, to_accessory, len(STYLES) // 2)
    extras = _shift_items(items, rng.integers(2, 5, count), rng.integers(len(STYLES), size=count))
    for mask, ordered_items in zip(is_ordered, (items, accessories, extras), strict=True):
        arguments = ordered_items, MAX_EXTRA_VIEWS + 1, session_indices
        events = events.concatenate(create_positives(mask, *arguments))
    return events.select(np.argsort(events.get_column("sessions"), kind="stable"))


def _shift_items(items: Ints, product_shift: Ints, style_shift: Ints | int) -> Ints:
    """Return the items of the same aisles that are so many products and styles on, cyclically."""
    shape = len(AISLES), PRODUCTS_PER_AISLE, len(STYLES)
    aisles, products, styles = np.unravel_index(items, shape)
    indices = aisles, products + product_shift, styles + style_shift
    return np.asarray(np.ravel_multi_index(indices, shape, mode="wrap"), np.int32)
