import numpy as np
import pytest

from recns.config.metrics import TOP_K_METRICS
from recns.experiments.backtest_results import Backtest, Window


def build_window(name, user_count=2, served_baseline=None, **means):
    """Each keyword is a recommender with its mean score. Users alternate 0.1 above and below it."""
    offsets = np.resize([0.1, -0.1], user_count)
    scores = {
        recommender: {"everyone": mean + offsets, "new people": mean + offsets[:2]}
        for recommender, mean in means.items()
    }
    return Window(name, scores, {key: {"coverage@10": 0.5} for key in means}, served_baseline)


def test_baseline_that_one_window_lacks_is_compared_on_the_others():
    windows = [
        build_window("week 1", recns=0.9, popular=0.8),
        build_window("week 2", recns=0.3, popular=0.2, again=0.29),
    ]
    result = Backtest(windows, "ndcg@10", "")
    assert "baseline, 'again': ndcg@10 0.3000 against 0.2900, a gap of +0.0100" in result.verdict
    assert "ahead in 1 of 1 window. The baseline 'again' is missing in week 1" in result.verdict
    assert result.format_tables()["ndcg@10 in each window"] == [
        ["", "recns", "again", "popular"],
        ["week 1", "0.9000", "n/a", "0.8000"],
        ["week 2", "0.3000", "0.2900", "0.2000"],
    ]
    assert "<dt>again</dt>" in result.to_html()


def test_segments_have_intervals_and_users_are_counted_per_window():
    windows = [build_window(name, 4, recns=0.5, popular=0.2) for name in ("week 1", "week 2")]
    table = Backtest(windows, "ndcg@10", "").format_tables()["ndcg@10 over all windows"]
    assert table[1] == ["recns", "0.5000 ± 0.0894", "0.5000 ± 0.1837"]
    assert table[-1] == ["users, once per window", "8", "4"]


def test_verdict_names_the_request_type_that_a_baseline_wins():
    values = np.array([0.2, 0.4])
    requests = {
        "next click": {"recns": values, "transitions": values + 0.1, "trending": values / 2},
        "basket": {"recns": values, "bought together": values - 0.1},
    }
    windows = [build_window(name, recns=0.5, popular=0.2) for name in ("week 1", "week 2")]
    result = Backtest([windows[0], windows[1]._replace(requests=requests)], "recall@5", "")
    assert result.verdict.startswith("recns beats the best baseline, 'popular': recall@5")
    assert "next click requests, recns loses to the best baseline, 'transitions'" in result.verdict
    assert "On basket requests, recns beats the best baseline, 'bought together'" in result.verdict
    assert "No basket request is scored in week 1." in result.verdict
    assert result.format_tables()["Basket requests"] == [
        ["", "ndcg@10", "the lead of recns", "requests"],
        ["recns", "0.3000 ± 1.2706", "", "2"],
        ["bought together", "0.2000 ± 1.2706", "+0.1000 ± 0.0000", "2"],
    ]
    rows = result.to_frame().query("part == 'basket'")
    assert rows["ndcg@10"].tolist() == pytest.approx([0.3, 0.2])


def test_single_user_has_no_interval():
    result = Backtest([build_window("week 1", 1, recns=0.5, popular=0.2)], "ndcg@10", "")
    assert "a gap of +0.3000. " in result.verdict
    assert "± nan" not in result.to_html()


@pytest.mark.parametrize("kind", TOP_K_METRICS)
def test_page_explains_the_metric(kind):
    html = Backtest([build_window("week 1", recns=0.5, popular=0.2)], f"{kind}@5", "").to_html()
    explanation = html.partition(f"<b>{kind}@5</b> is ")[2].partition("\n")[0]
    assert len(explanation.split()) > 5
