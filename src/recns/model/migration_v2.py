"""Converts model format 2 to format 3, which has other names for keys, arrays and features."""

import re
from typing import Any

import numpy as np

from recns.data.item_columns import encode_strings
from recns.io.archive import Arrays

KEYS = {"reading": "read_options", "repeats": "allows_repeats", "forgotten": "tombstones"}
KEYS |= {"bookmarks": "cursors", "in_order": "is_ordered"}
DEFAULTS: dict[str, Any] = {"bookmarks": {}, "in_order": False}
ARRAYS = {
    "^events/times$": "events/timestamps",
    "^events/kinds$": "events/event_types",
    "^parameters/(?!sequences/)": "parameters/vectors/",
    "^sources/carried/": "sources/legacy/",
    "^sources/(.*)/links/": r"sources/\1/graph/",
    "^sources/(.*)/starts$": r"sources/\1/offsets",
    "^sources/(.*)/targets$": r"sources/\1/values",
    "^sources/": "retrievers/",
    **{"/strengths$": "/weights", "/centre$": "/center", "/histories$": "/fold_in"},
    **{"/nexts$": "/targets", "/holders/": "/postings/", "/returns$": "/repeat_rates"},
    **{"/tallies$": "/statistics", "/fewest$": "/k_core_threshold"},
}
"""Each substitution is applied in turn."""
KNN_FEATURES = {r"(?s)taken as (.*), (\w+)": r"\2_by_type[\1]", r"(.*), (\w+)": r"\2_\1"}
FEATURES = {
    "neighbours": KNN_FEATURES,
    "transitions": {r"(\w+) the last few": r"\1_recent", r"(\w+) the last": r"\1_last"},
    "sequences": {"after the latest": "recent", "after the last": "last"},
    "carried": {"clicked": "positives"},
    "trending": {
        r"heat (\S+), share": r"fraction[\1]",
        r"heat (\S+), beside yours": r"gap[positives[\1]]",
        r"heat (\S+)": r"positives[\1]",
        r"skips (\S+)": r"impressions[\1]",
        **{"age, beside yours": "gap[first_age]", "takers": "users[2]", "age": "first_age"},
        **{"rest": "last_age", "dislikes": "dislike_rate", "unseen": "is_unseen"},
    },
    "repeats": {
        "(?s)rows as (.*)": r"events_by_type[\1]",
        **{"taken": "is_repeat", "rows": "events", "warmth": "long_term_count"},
        **{"heat": "short_term_count", "since": "last_age", "since first": "first_age"},
        **{"share of visits": "visit_fraction", "due": "overdue", "returns": "repeat_rate"},
        **{"since skipped": "impression_age", "your years": "user_age", "your (.*)": r"user_\1"},
    },
    "content": {
        "vector like (?:your )?(yours|last|latest)": r"vector_\1",
        "(?s)(.*) like (?:your )?(yours|last|latest)": r"terms_\2[\1]",
        "(?s)(.*) itself": r"quantile[\1]",
        "(?s)(.*) beside yours": r"quantile_gap[\1]",
    },
}
"""By retriever. The first pattern that matches a whole name is applied, and then WORDS."""
WORDS = {"taken": "positives", "skipped": "impressions", "skips": "impressions", "many": "all"}
WORDS |= {"disliked": "dislikes", "lately": "recent", "latest": "recent", "yours": "all"}
WORDS |= {"close": "affinity", "just": ""}
RANKERS = {"people": "default", "strangers": "cold_start", "shown": "impression"}


def migrate_format_2(document: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    document = {KEYS.get(key, key): value for key, value in (DEFAULTS | document).items()}
    substitutions, names = dict(ARRAYS), {"carried": "legacy"}
    features = [list(map(_rename_feature, each)) for each in document["features"]]
    if not document["settings"]["second_stage"]:
        names |= {"vectors": "dot product", "trending": "user count"}
        substitutions |= {"/vectors/": "/dot product/", "/trending/": "/user count/"}
        arrays = {name: array for name, array in arrays.items() if "sequences/" not in name}
        features = [["dot product.dot", "user count.users"]]
        for name in ("rankers/0/centre", "rankers/0/weights"):
            arrays[name] = arrays[name].repeat(2, axis=0)
    arrays["sources/trending/now"] = np.array([document["timeline"]["now"]], float)
    for old, new in substitutions.items():
        arrays = {re.sub(old, new, name): array for name, array in arrays.items()}
    for field, ids in {
        "event_type_names": document["kinds"],
        "session_ids": [],
        "order_ids": [],
    }.items():
        arrays[field] = encode_strings(np.array(ids, object))
    rankers = document["rankers"].items()
    return document | {
        "integer_ids": ["user_ids"] * bool(document["integer_users"]),
        "retrievers": [names.get(name, name) for name in document["sources"]],
        "features": features,
        "rankers": {
            RANKERS.get(k, re.sub("^rule ", "baseline ", k)): index for k, index in rankers
        },
    }, arrays


def _rename_feature(feature: str) -> str:
    retriever, _, name = feature.partition(": ")
    patterns = FEATURES.get(retriever.removeprefix("shown "), {}).items()
    name = next((m.expand(new) for old, new in patterns if (m := re.fullmatch(old, name))), name)
    stem, bracket, parameter = name.partition("[")
    stem = "_".join(filter(None, (WORDS.get(word, word) for word in re.split("[ _]", stem))))
    parameter = parameter.replace("ever", "inf") if retriever == "trending" else parameter
    return f"{retriever.replace('carried', 'legacy')}.{stem}{bracket}{parameter}"
