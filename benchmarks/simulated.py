"""Logs of any size that are shaped like Gowalla: simulated.py SCALE OUT.parquet."""

import sys

import numpy as np
import pandas as pd

USER_COUNT, ITEM_COUNT, CLICK_COUNT = 29_858, 40_981, 810_128
COMMUNITY_SIZE = 1500
"""Items in a community. Four in five of a user's clicks stay in their own."""
DAYS = 182
IMPRESSIONS_PER_CLICK = 0.25
"""Impressions without a click, per click."""


def simulate_events(scale, seed=0):
    """Users' activity and items' popularity both have Pareto tails, so hubs grow with the log.

    Ids are in random order: no kernel gains from neighbours that lie together in memory.
    """
    rng = np.random.default_rng(seed)
    n_users, n_items, n_clicks = (
        round(scale * count) for count in (USER_COUNT, ITEM_COUNT, CLICK_COUNT)
    )
    rows = round(1.2 * (1 + IMPRESSIONS_PER_CLICK) * n_clicks)  # repeated pairs are dropped below
    activity, popularity = (
        sample_pareto_quantiles(size, rng).cumsum() for size in (n_users, n_items)
    )

    users = np.searchsorted(activity, np.sort(rng.random(rows)) * activity[-1])
    communities = max(1, n_items // COMMUNITY_SIZE)
    boundaries = np.linspace(0, popularity[-1], communities + 1)
    community, quantile = rng.integers(communities, size=n_users)[users], rng.random(rows)
    points = np.where(
        rng.random(rows) < 0.8,
        boundaries[community] + quantile * boundaries[1],
        quantile * popularity[-1],
    )
    items = rng.permutation(n_items)[np.searchsorted(popularity, points).clip(max=n_items - 1)]

    pairs = pd.unique(users * n_items + items)
    rng.shuffle(pairs)
    users, items = np.divmod(pairs[: round((1 + IMPRESSIONS_PER_CLICK) * n_clicks)], n_items)
    clicked = np.arange(len(users)) < n_clicks
    return pd.DataFrame({"user_id": users, "item_id": items, "clicked": clicked})


def add_timestamps(rows, seed=0):
    """The rows over half a year, with a tenth repeated. Half of the items are short-lived."""
    rng = np.random.default_rng(seed)
    rows = pd.concat([rows, rows.sample(frac=0.1, random_state=seed)], ignore_index=True)
    items = rows["item_id"].to_numpy()
    peaks = rng.uniform(0, DAYS, items.max() + 1)[items]
    days = np.where(
        items % 2, (peaks + rng.exponential(10, len(rows))) % DAYS, rng.uniform(0, DAYS, len(rows))
    )
    return rows.assign(timestamp=(1.7e9 + days * 86400).astype(np.int64))


def simulate_item_table(rows, seed=0):
    """A title of six words, a category and a price for each item, and for some with no row."""
    rng, size = np.random.default_rng(seed), round(1.02 * (rows["item_id"].max() + 1))
    words = pd.DataFrame(rng.zipf(1.3, (size, 6)) % (size // 4)).astype(str).radd("w")
    titles = words[0].str.cat(words.iloc[:, 1:], sep=" ")
    columns = {"category": "c" + pd.Series(rng.integers(200, size=size)).astype(str)}
    columns["price"] = rng.lognormal(3, 1, size).round(2)
    return pd.DataFrame({"item_id": np.arange(size), "title": titles, **columns})


def sample_pareto_quantiles(size, rng):
    """The quantiles of P(X > x) = x^-1.7, shuffled. At scale 1 the largest degree is near 3,000."""
    return rng.permutation(((np.arange(size) + 1) / size) ** (-1 / 1.7))


if __name__ == "__main__":
    simulate_events(float(sys.argv[1])).to_parquet(sys.argv[2], index=False)
