"""Selection of held-out events. No split depends on the row order."""

import re
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple, get_args

import numpy as np

from recns.config.splits import SplitMethod
from recns.data.ordering import find_first_users
from recns.data.times import convert_to_seconds, has_shared_clock, parse_iso_time
from recns.errors import RecnsError, format_values
from recns.kernels import Floats, Ints, Mask
from recns.kernels.ragged import RaggedArray, build_pair_matrix, find_entries
from recns.kernels.random import generate_key, random_units

TimeLike = float | str | datetime | np.datetime64


class SplitInput(NamedTuple):
    users: Ints
    items: Ints
    clicked: Mask
    times: Floats | None
    shape: tuple[int, int]
    """(user_count, item_count)."""
    groups: tuple[Ints | None, ...] = ()
    """The session and order columns, which give anonymous rows a history."""


def select_held_out(
    events: SplitInput, fraction: float, by: SplitMethod, seed: int, cut: TimeLike | None
) -> tuple[Mask, str]:
    """Return a mask of the events to hold out, and a description of the split."""
    if by not in (methods := get_args(SplitMethod)):
        raise RecnsError(f"Unknown split {by!r}. Choose from {format_values(methods)}.")
    if not 0 < fraction < 1:
        raise RecnsError(f"The fraction to hold out must lie between 0 and 1, not {fraction}.")
    if seed < 0:
        raise RecnsError(f"The seed must be 0 or more, not {seed}.")
    if cut is not None and by not in ("auto", "time"):
        raise RecnsError(f"A cut belongs to the split by 'time', not by {by!r}.")
    if not events.clicked.any():
        raise RecnsError("The log has no clicks to split. Check its click column.")
    events = _assign_visitors(events)
    if by == "auto":
        has_clock = events.times is not None and has_shared_clock(events.users, events.times)
        by = "time" if cut is not None or has_clock else resolve_per_user_method(by, events.times)

    is_anonymous = events.users < 0
    if by != "time" and is_anonymous.any():  # rows of no visitor stay in training
        if not events.clicked[mask := ~is_anonymous].any():
            raise RecnsError(
                f"The split by {by!r} needs a positive with a user, session or order id. "
                "Check the user column, or split by 'time'."
            )
        times = None if events.times is None else events.times[mask]
        subset = SplitInput(
            events.users[mask], events.items[mask], events.clicked[mask], times, events.shape
        )
        mask[~is_anonymous], name = select_held_out(subset, fraction, by, seed, cut)
        return mask, name

    rng = np.random.default_rng(seed)
    if by == "random":
        description = f"a random {fraction:.0%} of each user's clicks"
        return _split_random(events, fraction, rng), description
    if events.times is None:
        raise RecnsError(f"The split by {by!r} needs times. Pass --time-col, or split by 'random'.")
    if by == "last":
        held_out = _split_last(events, events.times, fraction, rng)
        return held_out, f"the last {fraction:.0%} of each user's clicks"
    times = events.times[events.clicked]
    if cut is None:
        seconds = float(np.quantile(times, 1 - fraction, method="lower"))
    elif not times.min() <= (seconds := _parse_cutoff(cut)) < times.max():
        raise RecnsError(
            f"The cut, {seconds:.15g}, leaves one side without clicks. Their times run from "
            f"{times.min():.15g} to {times.max():.15g}."
        )
    return events.times > seconds, f"all rows after time {seconds:.15g}"


def resolve_per_user_method(by: SplitMethod, times: Floats | None) -> SplitMethod:
    """Return `by`, with "auto" as a split of each user's own events."""
    return by if by != "auto" else "random" if times is None else "last"


def _assign_visitors(events: SplitInput) -> SplitInput:
    """Give an anonymous row the first user of its session or order, or else a new user index."""
    users, (user_count, item_count) = events.users, events.shape
    for groups in events.groups:
        if groups is None or not (mask := (users < 0) & (groups >= 0)).any():
            continue
        owners = find_first_users(users, groups, events.times, groups.max() + 1)
        owners = np.where(owners < 0, user_count + np.arange(len(owners), dtype=np.int32), owners)
        users, user_count = np.where(mask, owners[groups], users), user_count + len(owners)
    return events._replace(users=users, shape=(user_count, item_count), groups=())


def _parse_cutoff(cut: TimeLike) -> float:
    if isinstance(cut, np.datetime64):
        return float((cut - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    with suppress(ValueError):
        if not re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d", str(cut)):  # 20260301 is a date
            return float(convert_to_seconds(np.array([float(str(cut))]), "the cut")[0])
    with suppress(ValueError):
        return parse_iso_time(str(cut))
    raise RecnsError(f"The cut {cut!r} is neither a number nor a time such as 2026-03-01.")


def _split_random(events: SplitInput, fraction: float, rng: np.random.Generator) -> Mask:
    """Keep all events of a pair together, because an impression would leak its own positive."""
    key, shape = generate_key(rng), events.shape
    positives = build_pair_matrix(events.users[events.clicked], events.items[events.clicked], shape)
    users = RaggedArray.from_csr(positives).row_indices
    positive_keys = _get_pair_keys(events, users, positives.indices, key)
    order = np.argsort(users + positive_keys, kind="stable")
    thresholds = positive_keys[
        order[_get_last_train_indices(np.diff(positives.indptr), fraction, rng)]
    ]

    keys = _get_pair_keys(events, events.users, events.items, key)
    is_positive_pair = events.clicked.copy()
    impressions = np.flatnonzero(~events.clicked)
    entries = find_entries(positives, events.users[impressions], events.items[impressions])
    is_positive_pair[impressions] = entries >= 0
    return np.where(is_positive_pair, keys > thresholds[events.users], keys < fraction)


def _split_last(
    events: SplitInput, times: Floats, fraction: float, rng: np.random.Generator
) -> Mask:
    """Hold out all events after each user's last training positive. Ties are broken at random."""
    keys = _get_pair_keys(events, events.users, events.items, generate_key(rng))
    rows = np.flatnonzero(events.clicked)
    rows = rows[np.lexsort((keys[rows], times[rows], events.users[rows]))]
    counts = np.bincount(events.users[rows], minlength=events.shape[0])
    boundary = rows[_get_last_train_indices(counts, fraction, rng)][events.users]
    is_later = (times > times[boundary]) | ((times == times[boundary]) & (keys > keys[boundary]))
    has_test_positive = np.zeros(events.shape[0], dtype=bool)
    has_test_positive[events.users[is_later & events.clicked]] = True
    return is_later & has_test_positive[events.users]


def _get_pair_keys(events: SplitInput, users: Ints, items: Ints, key: int) -> Floats:
    """Return a uniform random number that depends only on `key` and the (user, item) pair."""
    return random_units(key, users.astype(np.int64) * events.shape[1] + items)


def _get_last_train_indices(counts: Ints, fraction: float, rng: np.random.Generator) -> Ints:
    """Return the index of each user's last training positive, among positives sorted by user.

    Held-out counts are rounded stochastically, so that users with few positives contribute too.
    """
    held_out = np.minimum(np.floor(fraction * counts + rng.random(len(counts))), counts - 1)
    return np.cumsum(counts) - 1 - held_out.clip(min=0).astype(np.int64)
