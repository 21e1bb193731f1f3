"""Updates learn new events, and refuse those that would damage the model."""

import numpy as np
import pandas as pd
import pytest
from helpers import BY_CLICKS, communities, log_of, share_from

import recns
from recns.nn.training import loop
from recns.online.model_files import lock_model

SHORT_TRAINING = {"search": [], "epochs": 2, "steps": 2}


def count_events(model):
    return len(model.state.events)


@pytest.fixture
def new_frame(timed_split, timed_model, tmp_path):
    timed_model.save(tmp_path / "m")
    return timed_split[1].to_frame()


@pytest.mark.parametrize("encoder", ["lightgcn", "ngcf", "pinsage"])
def test_update_learns_new_users_and_items_and_keeps_the_old(encoder):
    old = recns.fit(communities(), encoder=encoder, **BY_CLICKS)
    before = old.recommend(range(200))
    rows = [(str(user), "900") for user in range(0, 50, 2)] + [
        ("500", str(item)) for item in range(30, 38)
    ]
    new = old.update(log_of(*rows))
    assert count_events(new) == count_events(old) + len(rows)
    ranks = new.recommend(range(200), k=200).query("item_id == 900")
    own_group, *other_groups = ranks.groupby(ranks["user_id"] // 50)["rank"].median()
    assert own_group < 20 < min(other_groups)
    assert share_from(1, new.recommend(500, k=5)) > 0.7
    assert share_from(3, new.recommend(range(150, 200), k=3)) > 0.7
    assert old.recommend(range(200)).equals(before)


def test_update_starts_from_the_old_parameters(model, monkeypatch):
    monkeypatch.setattr(loop.Trainer, "run_epoch", lambda trainer, epoch: 0.0)
    new = model.update(log_of(("new-user", "new-item")))
    for side in ("users", "items"):
        np.testing.assert_array_equal(
            new.state.pipeline.embeddings.parameters[side][:-1],
            model.state.pipeline.embeddings.parameters[side],
        )
    assert new.settings == model.settings


def test_update_refreshes_popularity_and_neighbours(timed_split, timed_model):
    early, late = timed_split[1].split(0.5, "time")
    new = timed_model.update(early)
    assert new.state.timeline.now == early.timestamps.max()
    assert new.evaluate(late)["ndcg@20"] > 1.03 * timed_model.evaluate(late)["ndcg@20"]
    burst = [
        (f"fan {n}", item, 1, early.timestamps.max() + day)
        for n in range(200)
        for day, item in enumerate("xy")
    ]
    newer = new.update(log_of(*burst), force=True)
    assert set(newer.recommend("cold-start", k=3)["item_id"]) > {"x", "y"}
    assert newer.similar_items("x", k=1)["item_id"].tolist() == ["y"]


def test_duplicate_events_are_skipped(timed_split, timed_model):
    once = timed_model.update(timed_split[1])
    assert once.update(timed_split[1]).state is once.state
    assert count_events(
        timed_model.update(timed_split[0].concatenate(timed_split[1]))
    ) == count_events(once)
    twice = timed_split[1].concatenate(timed_split[1].select_compact(slice(3)))
    assert count_events(once.update(twice)) == count_events(once) + 3
    untimed = log_of(("shopper-1", "eco-coffee-mug"))
    assert count_events(once.update(untimed).update(untimed)) == count_events(once) + 1


def test_events_without_timestamps_do_not_advance_now(timed_model):
    rows = [("shopper-1", item) for item in timed_model.item_ids[:40]]
    new = timed_model.update(log_of(*rows), epochs=1)
    assert count_events(new) == count_events(timed_model) + 40
    assert new.state.timeline.now == timed_model.state.timeline.now


CORRUPTIONS = {
    "item ids": lambda rows: rows.assign(item_id="sku-" + rows["item_id"]),
    "user ids": lambda rows: rows.assign(user_id=rows["user_id"].str.upper()),
    "share almost no": lambda rows: rows.assign(user_id=rows.index % 99, item_id=rows.index % 9),
    "median timestamp": lambda rows: rows.assign(timestamp=rows.index),
    "Check their unit": lambda rows: rows.assign(timestamp=rows["timestamp"] * 10),
    "Train on them all": lambda rows: pd.concat([rows] * 50),
    "clearly worse": lambda rows: pd.concat([rows] * 12, ignore_index=True).assign(
        clicked=1, item_id=lambda frame: np.random.default_rng(0).permutation(frame["item_id"])
    ),
}


@pytest.mark.parametrize("message", CORRUPTIONS)
def test_invalid_events_are_refused_and_change_nothing(new_frame, cli, tmp_path, message):
    CORRUPTIONS[message](new_frame).to_csv(tmp_path / "new.csv", index=False)
    before = (tmp_path / "m").read_bytes()
    error = cli("update", tmp_path / "m", tmp_path / "new.csv", status=2).err
    assert message in error
    assert "--force" in error
    assert (tmp_path / "m").read_bytes() == before


def test_force_and_then_rollback(new_frame, cli, tmp_path):
    CORRUPTIONS["item ids"](new_frame).to_csv(tmp_path / "new.csv", index=False)
    before = (tmp_path / "m").read_bytes()
    cli("update", tmp_path / "m", tmp_path / "new.csv", "--force")
    assert (tmp_path / "m").read_bytes() != before
    cli("rollback", tmp_path / "m")
    assert (tmp_path / "m").read_bytes() == before


def test_a_concurrent_update_is_refused(new_frame, cli, tmp_path):
    new_frame.to_csv(tmp_path / "new.csv", index=False)
    with lock_model(tmp_path / "m"):
        assert (
            "Another process" in cli("update", tmp_path / "m", tmp_path / "new.csv", status=2).err
        )


def test_a_partial_log_does_not_replace_a_model(new_frame, cli, tmp_path):
    new_frame.to_csv(tmp_path / "new.csv", index=False)
    train = "train", tmp_path / "new.csv", "--out", tmp_path / "m", "--valid", "none", "--epochs", 1
    assert "recns update" in cli(*train, status=2).err
    assert "recns rollback" in cli(*train, "--force").err


def test_update_reuses_the_read_options(cli, tmp_path):
    (tmp_path / "log.csv").write_text(
        "who,what,rating\n" + "".join(f"u{n},i{n % 4},{7 + n % 4}\n" for n in range(9))
    )
    (tmp_path / "new.csv").write_text("who,what,rating\nu0,i1,6\nu0,i2,8\n")
    flags = "--user-col", "who", "--item-col", "what", "--min-rating", 7, "--epochs", 1
    cli("train", tmp_path / "log.csv", "--out", tmp_path / "m", *flags)
    assert cli("update", tmp_path / "m", tmp_path / "new.csv", "--json").json["clicks"] == 10
    assert "i1" not in set(recns.load(tmp_path / "m").recommend("u0", exclude="nothing")["item_id"])


def test_first_timestamps_of_an_untimed_model_are_kept():
    new = recns.fit(communities(), **SHORT_TRAINING).update(
        log_of((0, 119, 1, 1_700_000_000), (1, 119, 1, 1_700_000_500))
    )
    assert sorted(new.state.events.timestamps)[-3:] == [
        1_699_999_999,
        1_700_000_000,
        1_700_000_500,
    ]
    assert len(new.recommend(0)) == 10
