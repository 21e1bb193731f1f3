"""A log's last week through a live server, which is queried before each hour's events.

Each user with a positive in an hour is scored by NDCG@10 on that hour's positives. The frozen model
gets no new events. Trending is counted anew each hour, and gets its best half-life on these
same rows, so it is optimistic. Like the model, it excludes a user's history.
"""

import argparse
import json
import tempfile
from collections import defaultdict
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
from common import print_row, run_server

import recns
from recns.config.splits import DAY, HOUR
from recns.evaluation.significance import compute_margin_of_error

K = 10
DISCOUNTS = 1 / np.log2(np.arange(K) + 2)
HALF_LIVES = 3, 6, 12, 24, 48, 96, 192
"""In hours."""


def compute_ndcg(recommended, expected):
    hits = [index for index, item in enumerate(recommended[:K]) if item in expected]
    return DISCOUNTS[hits].sum() / DISCOUNTS[: len(expected)].sum()


def rank_trending_items(positives, now, hours):
    decayed_counts = 0.5 ** ((now - positives["timestamp"]) / (hours * HOUR))
    return decayed_counts.groupby(positives["item_id"]).sum().nlargest(1000).index


def replay_events(rows, start, frozen, client):
    scores, positives = defaultdict(list), rows[rows["clicked"] == 1]
    columns = [
        name for name in ("user_id", "item_id", "event", "rating", "timestamp") if name in rows
    ]
    for now in np.arange(start, rows["timestamp"].max(), HOUR):
        earlier_rows = rows[rows["timestamp"] <= now]
        hour = rows[rows["timestamp"].between(now, now + HOUR, "right")]
        expected_items = hour[hour["clicked"] == 1].groupby("user_id")["item_id"].agg(set)
        history_items = (
            earlier_rows[earlier_rows["user_id"].isin(expected_items.index)]
            .groupby("user_id")["item_id"]
            .agg(set)
        )
        rankings = {
            hours: rank_trending_items(positives[positives["timestamp"] <= now], now, hours)
            for hours in HALF_LIVES
        }
        for user, expected in expected_items.items():
            live = client.post("/recommend", json={"user_id": user, "k": K}).json()
            scores["live"].append(compute_ndcg([record["item_id"] for record in live], expected))
            scores["frozen"].append(
                compute_ndcg(list(frozen.recommend(user, K)["item_id"]), expected)
            )
            for hours, items in rankings.items():
                unseen_items = items[~items.isin(history_items.get(user, ()))]
                scores[f"trending, half-life {hours} h"].append(
                    compute_ndcg(unseen_items, expected)
                )
        events = json.loads(hour[columns].to_json(orient="records"))
        client.post("/events", json=events).raise_for_status()
    return pd.DataFrame(scores)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("directory", type=Path, help="with events.csv.gz and items.csv.gz")
parser.add_argument("--back", type=int, default=0, help="end this many weeks earlier")
args = parser.parse_args()

events = recns.read(args.directory / "events.csv.gz")
if events.timestamps is None:
    parser.error("events.csv.gz needs a timestamp column")
events = events.select_compact(events.timestamps <= events.timestamps.max() - args.back * 7 * DAY)
assert events.timestamps is not None
start = events.timestamps.max() - 7 * DAY
model = recns.fit(
    events.select_compact(events.timestamps <= start),
    items=args.directory / "items.csv.gz",
    progress=False,
)
with tempfile.TemporaryDirectory() as directory:
    model.save(path := Path(directory, "model"))
    with (
        run_server(path) as (_, port, _),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
    ):
        scores = replay_events(events.to_frame(), start, model, client)
print_row(f"{len(scores):,} lists", "NDCG@10", "the live server's lead")
for name in ("live", "frozen", scores.filter(like="trending").mean().idxmax()):
    difference = (scores["live"] - scores[name]).to_numpy()
    print_row(
        name,
        f"{scores[name].mean():.4f}",
        f"{difference.mean():+.4f} ± {compute_margin_of_error(difference):.4f}",
    )
