import numpy as np
import pytest

from recns.experiments.gaps import ResultRow
from recns.experiments.results import Comparison

USER_SCORES = np.random.default_rng(0).random(2000)


def build_comparison(**offsets):
    """Each keyword is a sampler, with one offset of every user's score for each seed."""
    rows = [
        ResultRow("mf", name, {"recall@20": USER_SCORES + np.array(values)[:, None]}, 1, {}, {}, [])
        for name, values in offsets.items()
    ]
    return Comparison(rows, "paper", "", len(rows[0].scores), np.ones(len(USER_SCORES)), {})


def test_verdict_and_table_start_with_the_best_row():
    jitter = np.array([-0.001, 0, 0.001])
    result = build_comparison(recns=jitter, same=-jitter, worse=jitter - 0.1, better=jitter + 0.1)
    assert result.verdict.startswith("mf + better wins. The highest recall@20 is 0.59")
    assert result.verdict.endswith("RecNS loses to better; it beats worse; it ties with same.")
    assert [row[1] for row in result.format_table()[1::3]] == ["better", "worse"]
    assert result.verdict in repr(result)


@pytest.mark.parametrize(
    "offsets",
    [
        {"recns": [0.05, 0, 0.04], "uniform": [0, 0.01, 0]},
        {"recns": [0.1], "uniform": [0]},
        {"recns": [0.1, 0.1, 0.1], "stable": [0.09, 0.09, 0.09], "unstable": [0.2, 0, 0]},
    ],
    ids=["high seed variance", "one seed", "a third row within noise"],
)
def test_seed_variance_prevents_a_winner(offsets):
    result = build_comparison(**offsets)
    assert (result.winner, result.runner_up) == (None, result.rows[-1])
    assert result.verdict.startswith("No clear winner.")


def test_same_time_row_is_not_tested_against_its_own_sampler():
    offsets = {"recns": [0, 0.001], "uniform": [0.1, 0.101], "uniform, same time": [0.101, 0.1001]}
    result = build_comparison(**offsets)
    assert result.winner == "mf + uniform, same time"
    assert result.verdict.endswith("RecNS loses to uniform (same time) and uniform.")


def test_labels_are_escaped_in_tables():
    result = build_comparison(**{"<i>$x_1|&": [0], "uniform": [0.1]})
    assert r"| \<i>$x\_1\|& |" in result.to_markdown()
    assert r"$<$i$>$\$x\_1|\&" in result.to_latex()
