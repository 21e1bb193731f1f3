import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from retriever_helpers import (
    CONTEXT,
    assert_features_close,
    compute_user_features,
    create_training_data,
    retrieve_candidate_sets,
)

from recns.retrieval.base import Attribution
from recns.retrieval.query import Query
from recns.retrieval.repeats import RepeatRetriever, has_frequent_repeats

RANDOM_ROWS = st.lists(
    st.tuples(
        st.sampled_from("uvw"), st.sampled_from("abcd"), st.integers(0, 1), st.integers(0, 6)
    ),
    max_size=30,
).map(lambda rows: [*rows, *(("u", item, 1, day) for item in "abcd" for day in (0, 6))])
ROWS = [
    *(("u", "a", 1, day) for day in (0, 2, 6, 6)),
    ("u", "b", 1, 4),
    *(("u", "c", 0, day) for day in (1, 5)),
    ("v", "a", 1, 8),
]


@given(RANDOM_ROWS)
def test_counts_match_loops(rows):
    data = create_training_data(rows)
    retriever = RepeatRetriever.fit(data, CONTEXT)
    for item in "abcd":
        impression_days, days = (
            [row[3] for row in rows if row[:3] == ("u", item, clicked)] for clicked in (0, 1)
        )
        counts = {"events": len(days), "visits": len(set(days))}
        counts["impressions"] = len(impression_days)
        for name, half_life in (("long_term_count", 16), ("short_term_count", 2)):
            counts[name] = 10 * sum(0.5 ** ((6 - day) / half_life) for day in set(days))
        expected = {name: np.log1p(count) for name, count in counts.items()}
        assert_features_close(compute_user_features(retriever, data, "u", item), expected)


def test_features_match_a_worked_example():
    data = create_training_data(ROWS)
    # User u has visits on days 6, 5, 4, 2, 1 and 0, and now is day 8.
    # The three positive pairs have 2, 0 and 0 repeat visits, so the prior is 5 * 2 / 3.
    repeat_rates = np.array([(2 + 10 / 3) / 7, 10 / 3 / 6, 2 / 3])
    expected = {
        "is_repeat": [1, 1, 0],
        "last_age": np.log([2.03, 4.03, 1]),
        "first_age": np.log([8.03, 4.03, 1]),
        "impression_age": np.log([1, 1, 3.03]),
        "visits_since": np.log1p([0, 2, 0]),
        "visit_fraction": [3 / 7, 1 / 4, 0],
        "streak": np.log1p([3 * (1 + 0.8**3 + 0.8**5), 3 * 0.8**2, 0]),
        "overdue": np.log([2.1 / 3.1, 1, 1]),
        "repeat_rate": np.log(repeat_rates + 0.01),
        "user_items": np.log1p(2),
        "user_impressions": np.log1p(1),
        "user_repeats": np.log(6 / 3),
        "user_absence": np.log(2.03),
        "user_age": np.log(8.03),
    }
    actual = compute_user_features(RepeatRetriever.fit(data, CONTEXT), data, "u", "abc")
    assert_features_close(actual, expected)


@pytest.mark.parametrize(("exclude", "expected"), [("nothing", "abc"), ("clicked", "c")])
def test_candidates_are_the_users_positives_and_impressions(exclude, expected):
    data = create_training_data(ROWS)
    actual = retrieve_candidate_sets(RepeatRetriever.fit(data, CONTEXT), data.histories, exclude)
    assert actual[0] == set(data.events.item_ids.get_indices(list(expected)))


@pytest.mark.parametrize(("pair_count", "expected"), [(30, True), (40, False)])
def test_repeats_are_frequent_from_3_percent_of_the_pairs(pair_count, expected):
    rows = [*((user, "a", 1, 0) for user in range(pair_count)), (0, "a", 1, 3)]
    assert has_frequent_repeats(create_training_data(rows).histories) == expected


@pytest.mark.parametrize(("item_id", "is_repeat"), [("a", True), ("b", True), ("c", False)])
def test_explanation_refers_to_the_item_only_if_it_is_a_repeat(item_id, is_repeat):
    data = create_training_data(ROWS)
    retriever, query = RepeatRetriever.fit(data, CONTEXT), Query(data.histories.take(np.array([0])))
    (item,) = data.events.item_ids.get_indices([item_id])
    parts = retriever.explain(query, None, Attribution(retriever, item, {"repeat_rate": 1.0}))
    assert [part.item == item for part in parts if part.contribution] == [is_repeat]
