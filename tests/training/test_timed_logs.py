"""Training on logs with timestamps: cutoffs, label leakage and the validation report."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import BRIEF_TRAINING, DAY, START_TIMESTAMP, log_of

import recns
from recns.data.histories import sort_by_user
from recns.data.ranker_splits import create_ranker_splits
from recns.data.timeline import Timeline
from recns.ranking.ranker import Ranker
from recns.training import ranker_trainer


def generate_random_events(seed, is_timed=True, user_count=600):
    rng, size = np.random.default_rng(seed), 10 * user_count
    frame = pd.DataFrame(
        {"user_id": rng.integers(user_count, size=size), "item_id": rng.integers(300, size=size)}
    )
    timestamps = START_TIMESTAMP + rng.integers(60 * DAY, size=size)
    return frame.assign(timestamp=timestamps) if is_timed else frame


@pytest.fixture(scope="module")
def small_timed_events():
    return recns.simulate_shop(shoppers=150, visits=6, days=40)


def test_model_beats_every_baseline_on_held_out_events(timed_model):
    validation = timed_model.summary.validation
    assert {"popular", "trending", "again", "item neighbours"} < set(validation.rules)
    assert validation.verdict[0] == "better"
    assert validation.score > 1.15 * max(baseline.score for baseline in validation.rules.values())


@pytest.mark.parametrize(
    ("seed", "is_timed"),
    [
        (0, True),
        (2, False),
        pytest.param(1, True, marks=pytest.mark.slow),
        pytest.param(3, False, marks=pytest.mark.slow),
    ],
)
def test_random_events_show_no_gain(seed, is_timed):
    model = recns.fit(generate_random_events(seed, is_timed), **BRIEF_TRAINING)
    validation = model.summary.validation
    assert validation.verdict[0] != "better"
    assert abs(validation.score - 20 / 290) < 1.5 * validation.interval


@pytest.mark.usefixtures("few_ranker_steps")
@pytest.mark.parametrize("kind", ["clock", "order", "none"])
def test_labels_do_not_leak_into_the_retrievers(kind, small_timed_events, monkeypatch):
    """Changing the items after the last cutoff changes its labels, and no retriever's arrays."""
    events = small_timed_events if kind == "clock" else recns.simulate_shop(shoppers=80, visits=6)
    events = sort_by_user(replace(events, timestamps=None) if kind == "none" else events)
    splits = create_ranker_splits(events, Timeline.from_events(events), 0)
    assert Timeline.from_events(events).kind == kind
    for split in splits:
        assert not (split.history_mask & (split.train_mask | split.test_mask)).any()
    assert (sum(split.train_mask * 1 + split.test_mask for split in splits) <= 1).all()
    calls, build_dataset = [], ranker_trainer.RankerTrainer.build_dataset

    def record_inputs(trainer, data, pipeline, future, max_users):
        arrays = {name: retriever.to_arrays() for name, retriever in pipeline.retrievers.items()}
        calls.append((arrays, data.events.items, future.items))
        return build_dataset(trainer, data, pipeline, future, max_users)

    monkeypatch.setattr(ranker_trainer.RankerTrainer, "build_dataset", record_inputs)
    monkeypatch.setattr("recns.training.fit.create_ranker_splits", lambda *_: splits)
    monkeypatch.setattr("recns.training.fit.sort_by_user", lambda events: events)
    shifted_items = (events.items + 1) % len(events.item_ids)
    last_calls = []
    for items in (events.items, np.where(splits[-1].history_mask, events.items, shifted_items)):
        recns.fit(replace(events, items=items), valid=None, **BRIEF_TRAINING)
        last_calls.append(calls[-1])
    np.testing.assert_equal(last_calls[0][:2], last_calls[1][:2])
    assert (last_calls[0][2] != last_calls[1][2]).all()


@pytest.mark.usefixtures("few_ranker_steps")
def test_reported_ranker_is_fitted_without_the_test_examples(small_timed_events, monkeypatch):
    query_counts, fit_ranker = [], ranker_trainer.fit_ranker

    def record_query_count(examples, seed):
        query_counts.append(examples.query_count)
        return fit_ranker(examples, seed)

    monkeypatch.setattr(ranker_trainer, "fit_ranker", record_query_count)
    validation = recns.fit(small_timed_events, **BRIEF_TRAINING).summary.validation
    assert validation.users > 0
    assert max(query_counts) - validation.users in query_counts


def test_significantly_better_baseline_is_served(timed_split, monkeypatch, cli, tmp_path):
    inverted_ranker = Ranker.from_linear({"trending.positives[2]": -1})
    monkeypatch.setattr(ranker_trainer, "fit_ranker", lambda *_: inverted_ranker)
    timed_split[0].to_frame().to_csv(tmp_path / "log.csv", index=False)
    flags = "--out", tmp_path / "m", "--epochs", 1, "--set", "search=[]"
    output = cli("train", tmp_path / "log.csv", *flags).out
    model = recns.load(tmp_path / "m")
    assert f"The baseline {model.settings.rule!r} is clearly better than the model" in output
    assert model.evaluate(timed_split[1])["recall@20"] > 0.25


def test_evaluate_scores_the_lists_of_recommend(timed_split, timed_model):
    positives = timed_split[1].to_frame().query("clicked == 1")
    relevant = positives.groupby("user_id")["item_id"].agg(set)
    lists = timed_model.recommend(relevant.index).groupby("user_id")["item_id"].agg(list)
    gains = 1 / np.log2(np.arange(10) + 2)
    expected = [
        gains @ np.isin(lists[user], [*items]) / gains[: len(items)].sum()
        for user, items in relevant.items()
    ]
    result = timed_model.evaluate(timed_split[1], "ndcg@10,recall@30")
    assert result["ndcg@10"] == pytest.approx(np.mean(expected))
    assert min(result["unknown_users"], result["repeated_clicks"]) > 10


def test_cold_start_users_get_trending_items():
    rows = [
        (f"u{user}", item, 1, START_TIMESTAMP + user * DAY // 6)
        for user in range(360)
        for item in ("old hit" if user < 300 else "new hit", f"i{user % 9}")
    ]
    model = recns.fit(log_of(*rows), **BRIEF_TRAINING)
    assert model.recommend("unknown user", k=1)["item_id"].tolist() == ["new hit"]
    assert model.vectors_only().recommend("unknown user", k=1)["item_id"].tolist() == ["old hit"]


@pytest.mark.usefixtures("few_ranker_steps")
def test_repeats_are_recommended_only_if_the_log_has_them(timed_split, timed_model):
    def count_repeats(model, frame, **options):
        return len(model.recommend(model.user_ids, **options).merge(frame[["user_id", "item_id"]]))

    positives = timed_split[0].to_frame().query("clicked == 1")
    assert count_repeats(timed_model, positives) > 500
    assert count_repeats(timed_model, positives, exclude="clicked") == 0
    distinct = positives.drop_duplicates(["user_id", "item_id"])[:2000]
    assert count_repeats(recns.fit(distinct, **BRIEF_TRAINING), distinct, k=400) == 0


@pytest.mark.usefixtures("few_ranker_steps")
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_disliked_items_are_never_recommended(preset):
    frame = generate_random_events(0, user_count=150)
    frame["rating"] = 1 + frame.index % 5
    model, dislikes = recns.fit(frame, preset=preset, **BRIEF_TRAINING), frame.query("rating == 1")
    for exclude in ("auto", "clicked", "shown", "nothing"):
        lists = model.recommend(range(50), k=300, exclude=exclude)
        assert len(lists) > 50 * 250
        assert lists.merge(dislikes, on=["user_id", "item_id"]).empty


@pytest.mark.parametrize("outlier", [0, 4_070_908_800])
def test_outlier_timestamp_changes_neither_timeline_nor_cutoffs(timed_split, outlier):
    frame = timed_split[0].to_frame()
    logs = timed_split[0], recns.read(pd.concat([frame, frame[:1].assign(timestamp=outlier)]))
    timeline = Timeline.from_events(logs[0])
    assert Timeline.from_events(logs[1]) == timeline
    expected, actual = (
        [split.name for split in create_ranker_splits(events, timeline, 0)] for events in logs
    )
    assert actual == expected


@pytest.mark.parametrize(("days", "horizon"), [(300, 7), (20, 2), (8, 1), (3, 0.25)])
def test_horizon_follows_the_time_span(days, horizon):
    timestamps = START_TIMESTAMP + np.linspace(0, days * DAY, 6000)
    frame = generate_random_events(0).assign(timestamp=timestamps)
    assert Timeline.from_events(recns.read(frame)).horizon == horizon * DAY


@pytest.mark.usefixtures("few_ranker_steps")
@pytest.mark.parametrize(
    ("is_timed", "options", "message"),
    [
        (False, {"horizon": "7d"}, "needs times"),
        (True, {"horizon": "40d"}, "over a third"),
        (True, {"horizon": "soon"}, "not a duration"),
        (True, {"horizon": "7d", "preset": "paper"}, "need second_stage"),
        (False, {"rule": "trending"}, "cannot feed the rule"),
    ],
)
def test_setting_that_cannot_take_effect_is_rejected(is_timed, options, message):
    with pytest.raises(recns.RecnsError, match=message):
        recns.fit(generate_random_events(0, is_timed, 50), **BRIEF_TRAINING, **options)


@pytest.mark.usefixtures("few_ranker_steps")
def test_row_order_does_not_change_the_model_file(tmp_path):
    frame = generate_random_events(0, user_count=200)
    for name, rows in (("forward", frame), ("reversed", frame[::-1])):
        recns.fit(rows, **BRIEF_TRAINING).save(tmp_path / name)
    assert (tmp_path / "forward").read_bytes() == (tmp_path / "reversed").read_bytes()


@pytest.mark.slow
def test_backtest_equals_fit_and_evaluate(timed_split, cli, tmp_path, page):
    events, path = timed_split[0], tmp_path / "<i>log.csv"
    events.to_frame().to_csv(path, index=False)
    flags = "--windows", 2, "--epochs", 2, "--set", "search=[]", "--horizon", "5d"
    result = cli("backtest", path, *flags, "--out", tmp_path / "r.html", "--json").json
    rows = pd.DataFrame(result["rows"]).query("list == 'recns'")
    assert rows["window"].nunique() == 2
    last = rows[rows["window"] == rows["window"].iloc[-1]].set_index("part")
    train, test = recns.read(path).split(cut=events.timestamps.max() - 5 * DAY)
    scores = recns.fit(train, epochs=2, search=[], horizon="5d").evaluate(test, "ndcg@10")
    assert last.loc["everyone", "ndcg@10"] == pytest.approx(scores["ndcg@10"])
    assert last.loc["new people", "people"] == scores["unknown_users"]
    assert last.loc["repeated items", "ndcg@10"] > last.loc["new items", "ndcg@10"] > 0

    page.set_viewport_size({"width": 360, "height": 800})
    page.goto((tmp_path / "r.html").as_uri())
    assert page.inner_text(".verdict") == result["verdict"]
    assert page.locator("i").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def generate_small_log(seed):
    """Return a log with random sizes and columns, and an item table.

    Rows 0 and 1 are the only events of two users, and positives, so every log can be trained on.
    """
    rng = np.random.default_rng(seed)
    size, user_count, item_count = (
        int(rng.choice(sizes)) for sizes in ([3, 12, 400], [2, 5, 90], [3, 9, 70])
    )
    users, items = rng.integers(user_count, size=size), rng.integers(item_count, size=size)
    users[:2], items[:2] = (100, 101), (0, 1)
    frame, is_fixed = pd.DataFrame({"user_id": users, "item_id": items}), np.arange(size) < 2
    timestamps = [
        START_TIMESTAMP + rng.integers(rng.choice([1, 9, 99 * DAY]), size=size),
        rng.integers(9, size=size),
        frame.groupby("user_id").cumcount(),
    ][seed % 3]
    outcome_name, outcomes = [
        ("clicked", [1, 0]),
        ("rating", [5, 4, 3, 2, 1]),
        ("event", ["buy", "view", "dislike"]),
    ][seed // 3]
    optional_columns = {
        "timestamp": timestamps,
        outcome_name: np.where(is_fixed, outcomes[0], rng.choice(outcomes, size)),
        "user_id": frame["user_id"].where(is_fixed | (rng.random(size) > 0.2)),
    }
    columns = {name: column for name, column in optional_columns.items() if rng.random() < 0.7}
    titles = rng.choice(["a b", "b c", ""], item_count + 2)
    return frame.assign(**columns), pd.DataFrame({"item_id": range(len(titles)), "title": titles})


@pytest.mark.usefixtures("few_ranker_steps")
@pytest.mark.parametrize("seed", range(9))
def test_small_log_is_fitted_updated_saved_and_queried(seed, tmp_path):
    frame, table = generate_small_log(seed)
    model = recns.fit(frame, items=table if seed % 2 else None, epochs=2, steps=1)
    model.update(frame.assign(item_id=frame["item_id"] + 1), force=True).save(tmp_path / "m")
    model = recns.load(tmp_path / "m")
    item, users = model.item_ids[0], [*model.user_ids, 999]
    lists = model.recommend(users, k=5)
    assert np.isfinite(lists["score"]).all()
    assert not lists.duplicated(["user_id", "item_id"]).any()
    assert len(lists.query("user_id == 999")) == min(5, len(model.item_ids))
    assert item not in set(model.similar_items(item)["item_id"])
    explanations = model.explain(users[0], item, history=[item])
    expected = explanations["score"].max() if len(explanations) else 0
    assert explanations["contribution"].sum() == pytest.approx(expected, abs=1e-3)
