import os

import pandas as pd
import pytest

import recns
from recns.config.splits import DAY
from recns.experiments import backtest

SHORT_RUN = {"horizon": "7d", "search": [], "epochs": 1, "steps": 2}


@pytest.fixture(scope="module")
def events():
    return recns.simulate_shop(shoppers=200, days=43)


def test_window_count_is_checked_before_training(events, monkeypatch):
    monkeypatch.setattr(backtest, "fit_model", lambda *arguments: pytest.fail("Training started."))
    with pytest.raises(recns.RecnsError, match=r"fits 3 windows, not 4\. It spans 43 days"):
        recns.backtest(events, windows=4, **SHORT_RUN)
    with pytest.raises(recns.RecnsError, match="fits 0 windows, not 1"):
        recns.backtest(events, windows=1, horizon="12d")
    with pytest.raises(recns.RecnsError, match="1 or more, not 0"):
        recns.backtest(events, windows=0)
    with pytest.raises(recns.RecnsError, match="fits 10 windows, not 11"):
        recns.backtest(events.to_frame().drop(columns="timestamp"), windows=11)


def test_report_is_complete_and_readable(events, tmp_path, page, assert_readable):
    age_days = (events.timestamps.max() - events.timestamps) / DAY
    frame = events.select((age_days < 7) | (age_days >= 14) | ~events.clicked).to_frame()
    log_path = tmp_path / os.fsdecode("Ventes: été ".encode() + b"caf\xe9.csv")
    log_path.write_text(frame.to_csv(index=False))
    result = recns.backtest(log_path, windows=3, rule="popular", **SHORT_RUN)
    result.save(tmp_path / "report.html")

    page.goto((tmp_path / "report.html").as_uri())
    assert r"Ventes: été caf\xe9.csv" in page.inner_text("#data")
    verdict, (skipped_window,) = page.inner_text(".verdict"), result.skipped_windows
    assert f"Skipped {skipped_window}" in verdict
    assert len(result.windows) == 2
    for window in result.windows:
        assert f"In {window.name}, recns served the baseline 'popular'." in verdict
    assert "counted once in each window" in page.inner_text("#method")
    assert page.locator("dt").all_inner_texts() == result.recommenders
    assert set(result.recommenders) >= {"popular", "trending", "again", "item neighbours"}
    assert all(page.locator("dd").all_inner_texts())
    assert_readable()


@pytest.mark.usefixtures("few_ranker_steps")
def test_again_is_in_every_window_if_it_is_in_any(events):
    frame = events.select(events.clicked).to_frame().sort_values("timestamp")
    is_late = frame["timestamp"] > frame["timestamp"].max() - 14 * DAY
    frame = frame[is_late | ~frame.duplicated(["user_id", "item_id"])]
    result = recns.backtest(frame, windows=2, **SHORT_RUN)
    first = result.windows[0].scores
    assert not first["recns"]["repeated items"].any()  # this model recommends no repeats
    assert first["again"]["repeated items"].mean() > 0.3
    assert "again" in result.windows[1].scores


@pytest.mark.usefixtures("few_ranker_steps")
def test_log_of_anonymous_sessions_with_returns(tmp_path, page, assert_readable):
    frame = recns.simulate_shop(200, days=42, sessions=True).to_frame().assign(user_id=None)
    returns = frame.dropna(subset="order_id").iloc[::10].assign(clicked=0, returned=1)
    events = recns.read(pd.concat([frame.assign(returned=0), returns]))
    summary, expected = recns.inspect(events), recns.inspect(frame.drop(returns.index))
    assert (summary["users"], summary["returns"]) == (0, len(returns))
    assert summary["anonymous_visitors"] == frame["session_id"].nunique()
    assert (summary["clicks"], summary["exposures"]) == (expected["clicks"], expected["exposures"])

    result = recns.backtest(events, windows=1, **SHORT_RUN)
    parts = result.to_frame().groupby("part")["list"].agg(set)
    assert parts["next click"] == {"recns", "trending", "again", "transitions"}
    assert parts["basket"] == {"recns", "trending", "again", "bought together"}
    result.save(tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator(".requests h2").all_inner_texts() == list(result.format_tables())[-2:]
    assert "lists ." not in page.inner_text("body")
    assert_readable()
