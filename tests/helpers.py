"""Small logs with known answers, and reference implementations of the kernels."""

import subprocess
import sys
from collections import deque

import numpy as np
import pandas as pd
import torch
from scipy import stats

import recns
from recns.data.events import Events
from recns.data.ids import Vocabulary
from recns.data.interactions import InteractionMatrix
from recns.nn.batch import Batch, Tables
from recns.nn.hardware.devices import CPU, RaggedTensor

DAY, START_TIMESTAMP = 86400, 1_700_000_000
BRIEF_TRAINING = {"search": [], "epochs": 2, "steps": 2}
QUICK = {"valid": None, "epochs": 3, "steps": 3, "second_stage": False}
BY_CLICKS = {"valid": None, "l2": 0.1, "second_stage": False, "sampler.weak_positives": 0}
"""For `communities`, whose impressions are all on items of other communities."""


def log_of(*rows):
    """From (user, item), (user, item, clicked) or (user, item, clicked, time) rows."""
    names = ["user_id", "item_id", "clicked", "timestamp"][: len(rows[0])]
    return recns.read(pd.DataFrame(rows, columns=names))


def log_of_matrix(outcomes):
    """From a users x items array of 1 (positive), -1 (impression) and 0 (no event)."""
    users, items = (indices.astype(np.int32) for indices in np.nonzero(outcomes))
    ids = (Vocabulary.from_strings(map(str, range(size)), integers=True) for size in outcomes.shape)
    return Events(*ids, users, items, (outcomes[users, items] > 0).astype(np.int8))


def create_random_interactions(seed, users=30, items=40, density=0.08, impression_density=0.0):
    """Every item has a positive, so item indices equal the matrix's columns."""
    rng = np.random.default_rng(seed)
    draws = rng.random((users, items))
    outcomes = (draws < density).astype(int) - (draws > 1 - impression_density)
    outcomes[rng.integers(users, size=items), np.arange(items)] = 1
    return InteractionMatrix.from_events(log_of_matrix(outcomes))


def communities():
    """Four communities of 50 users and 30 items. A user has 12 positives inside, 1 outside."""
    rng, outcomes = np.random.default_rng(0), np.zeros((200, 120), int)
    for user, row in enumerate(outcomes):
        is_member = np.arange(120) // 30 == user // 50
        row[rng.choice(np.flatnonzero(is_member), 12, replace=False)] = 1
        row[rng.choice(np.flatnonzero(~is_member), 13, replace=False)] = [1] + [-1] * 12
    return log_of_matrix(outcomes)


def share_from(community, lists):
    """Return the fraction of the listed items that belong to one of the `communities`."""
    return (lists["item_id"] // 30 == community).mean()


def compute_community_accuracy(model):
    """Return the fraction of users whose own community ranks first. Chance is 0.25."""
    lists = model.recommend(range(200), k=120)
    ranks = lists.pivot_table("rank", lists["user_id"], lists["item_id"] // 30)
    return (ranks.idxmin(axis=1) == ranks.index // 50).mean()


def rows_of(log):
    return sorted(log.to_frame().itertuples(index=False, name=None))


def compute_item_distances(interactions, user):
    """Return each item's distance from a user, by breadth-first search."""
    clicks = interactions.clicks.toarray()
    distances, queue = {("user", user): 0}, deque([("user", user)])
    while queue:
        kind, index = node = queue.popleft()
        other, edges = ("item", clicks[index]) if kind == "user" else ("user", clicks[:, index])
        for neighbour in np.flatnonzero(edges):
            if (other, neighbour) not in distances:
                distances[other, neighbour] = distances[node] + 1
                queue.append((other, neighbour))
    return np.array([distances.get(("item", item), np.inf) for item in range(interactions.n_items)])


def find_region_items(interactions, user, region, hops):
    distances = compute_item_distances(interactions, user)
    masks = {
        "adjacent": (distances > 1) & (distances < hops),
        "intermediate": distances == hops,
        "distant": distances > hops,
    }
    return set(np.flatnonzero(masks[region]))


def build_dense_adjacency(interactions, power=0.5):
    clicks = interactions.clicks.toarray().astype(np.float32)
    user_count, item_count = clicks.shape
    adjacency = np.block(
        [
            [np.zeros((user_count, user_count)), clicks],
            [clicks.T, np.zeros((item_count, item_count))],
        ]
    )
    degrees = adjacency.sum(axis=1).clip(min=1)
    return torch.tensor(degrees[:, None] ** -power * adjacency * degrees ** (power - 1)).float()


def create_batch(interactions, users, items, seed=0, tables=None, layers=()):
    torch.manual_seed(seed)
    tables = tables or Tables(
        torch.randn(interactions.n_users, 5), torch.randn(interactions.n_items, 5)
    )
    pairs = (torch.tensor(np.array(part), dtype=torch.int32) for part in (users, items))
    clicked = RaggedTensor.from_csr(interactions.clicks, CPU)
    return Batch(*pairs, tables, layers, interactions, np.random.default_rng(seed), clicked)


def assert_frequencies(draws, weights):
    """A chi-square test, and no draw at all where the weight is zero."""
    weights = np.asarray(weights, float)
    counts = np.bincount(np.ravel(draws), minlength=len(weights))
    assert not counts[weights == 0].any()
    expected = weights[weights > 0] / weights.sum() * counts.sum()
    assert stats.chisquare(counts[weights > 0], expected).pvalue > 1e-3


def python(code, *arguments, **options):
    """Run code in a fresh process, and return what it prints."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=200, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def command(*arguments):
    return [sys.executable, "-m", "recns", *map(str, arguments)]
